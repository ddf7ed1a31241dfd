"""Each of netlib's own CPU layers, in a whole run that gains from it, against torch's choices.

python -m benchmarks.kernels
"""

import sys

import torch

from benchmarks.commands import netlib_run, print_header, print_row
from netlib.runtime.hardware import device_name

# The run's options, and the statement that leaves that layer to torch and oneDNN.
PIECES = {
    "Convolution as a matrix product": (
        "--model resnet50 --data coil20",
        "FastConv2d._by_matmul = lambda conv, maps, _: nn.Conv2d.forward(conv, maps)",
    ),
    "Winograd's method": (
        "--model vgg16-bn --data coil20 --epochs 2 --precision fp32",
        "winograd.fastest_scheme = lambda *_: None",
    ),
    "Batch norm on few channels": (
        "--model lenet-bn --data fashion-mnist --epochs 4",
        "FastBatchNorm2d.forward = nn.BatchNorm2d.forward",
    ),
}
PROGRAM = """
from netlib.train import main
from netlib.models.cpu.layers import FastBatchNorm2d, FastConv2d, nn, winograd
{}
main()
"""


def main() -> None:
    print(f"{device_name(torch.device('cpu'))}, torch {torch.__version__}")
    print_header("Layer", "Run", "With it", "Without it", "`--compile`")
    for name, (options, undoing) in PIECES.items():
        sides = (("", options), (undoing, options), ("", f"{options} --compile"))
        runs = (
            netlib_run(*words.split(), launcher=(sys.executable, "-c", PROGRAM.format(change)))
            for change, words in sides
        )
        print_row(name, f"`{options}`", *(f"{r.seconds:.1f} s, {r.speed:,.0f}/s" for r in runs))


if __name__ == "__main__":
    main()
