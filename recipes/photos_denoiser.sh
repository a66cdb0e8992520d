#!/bin/sh
# The shipped denoiser for photos:  recipes/photos_denoiser.sh DATA/photos-train OUTPUT
set -e
train() {
    unperturb train purifier --model timm/resnet50.tv_in1k --recipe denoiser --sigma 0.21 \
        --flip --seed 0 --holdout 24 "$@"
}
train "$1" -o "$2-start" --batch-size 4 --budget 10m
train "$1" -o "$2" --batch-size 2 --budget 13m --start "$2-start"
