"""Train an image classifier:  accelerate launch train.py --model resnet50 --data coil20

netlib/train.py holds the run, from top to bottom.
"""

from netlib.train import main

if __name__ == "__main__":
    main()
