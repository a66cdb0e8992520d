#!/bin/sh
# The shipped denoiser for photos:  recipes/photos_denoiser.sh DATA/photos-train OUTPUT
exec unperturb train purifier "$1" -o "$2" --model timm/resnet50.tv_in1k --recipe denoiser \
    --sigma 0.25 --flip --seed 0 --holdout 24 --batch-size 4 --steps 4200
