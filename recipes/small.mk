# The shipped networks for the three small data sets:  make -f recipes/small.mk
# Each variable may also name a copy of that data set's training split.
MNIST ?= mnist
FASHION ?= fashion-mnist
CIFAR ?= cifar10
OUT ?= runs/small

classifier = unperturb train classifier --seed 0 --holdout 0 -o $(@D)
purifier = unperturb train purifier --seed 0 -o $(@D) --model $(<D)
hardened = unperturb train purifier --recipe hardened --seed 0 --holdout 300 -o $(@D)
denoiser = unperturb train purifier $(CIFAR) --model cifar10 --recipe denoiser --sigma 0.4 --flip --holdout 300 -o $(@D)

SETS = mnist fashion-mnist cifar10

all: $(foreach name,$(SETS) $(SETS:=-hardened) cifar10-denoiser,$(OUT)/purifiers/$(name)/config.json)

$(OUT)/classifiers/mnist/config.json:
	$(classifier) $(MNIST) --steps 1200

$(OUT)/classifiers/fashion-mnist/config.json:
	$(classifier) $(FASHION) --steps 2800 --flip \
	    --classes "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"

$(OUT)/classifiers/cifar10/config.json:
	$(classifier) $(CIFAR) --steps 3120 --flip \
	    --classes airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck

$(OUT)/purifiers/mnist/config.json: $(OUT)/classifiers/mnist/config.json
	$(purifier) $(MNIST) --eps 0.3 --steps 1000

$(OUT)/purifiers/fashion-mnist/config.json: $(OUT)/classifiers/fashion-mnist/config.json
	$(purifier) $(FASHION) --eps 0.1 --levels 256 --flip --steps 4000

$(OUT)/cifar10-start/config.json: $(OUT)/classifiers/cifar10/config.json
	$(purifier) $(CIFAR) --eps 0.01 --levels 256 --flip --steps 1500 --batch-size 32

$(OUT)/purifiers/cifar10/config.json: $(OUT)/classifiers/cifar10/config.json $(OUT)/cifar10-start/config.json
	$(purifier) $(CIFAR) --eps 0.01 --start $(OUT)/cifar10-start --flip --steps 1000 --batch-size 48

$(OUT)/start/mnist-hardened/config.json:
	$(hardened) $(MNIST) --model mnist --eps 0.3 --budget 28m

$(OUT)/purifiers/mnist-hardened/config.json: $(OUT)/start/mnist-hardened/config.json
	$(hardened) $(MNIST) --model mnist --eps 0.3 --start $(<D) --budget 30m

$(OUT)/start/fashion-mnist-hardened/config.json:
	$(hardened) $(FASHION) --model fashion-mnist --eps 0.1 --flip --budget 42m

$(OUT)/purifiers/fashion-mnist-hardened/config.json: $(OUT)/start/fashion-mnist-hardened/config.json
	$(hardened) $(FASHION) --model fashion-mnist --eps 0.1 --no-shift --start $(<D) --holdout 1000 --budget 56m

$(OUT)/purifiers/cifar10-hardened/config.json:
	$(hardened) $(CIFAR) --model cifar10 --eps 0.01 --flip --budget 66m

$(OUT)/start/cifar10-denoiser/config.json:
	$(denoiser) --seed 0 --budget 70m

$(OUT)/purifiers/cifar10-denoiser/config.json: $(OUT)/start/cifar10-denoiser/config.json
	$(denoiser) --seed 1 --start $(<D) --budget 13m
