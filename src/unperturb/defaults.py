"""Defaults that the library and the command line's help share. Importing this costs nothing."""

MODEL = "timm/resnet50.tv_in1k"
DEFENSE = "default"
BATCH_SIZE = 16
DRAWS = 10
EOT_DRAWS = 8
FALSE_ALARMS = 0.05
QUEUE = 32
SAMPLES = 1000
CHOOSING_SAMPLES = 100
FAILURE = 0.001
