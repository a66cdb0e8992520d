"""The baseline defenses beside ART's, on 1 and 256 photos. Run it on an idle machine."""

import functools
import statistics
from collections.abc import Callable

from art.defences import preprocessor as art
from common import machine, parser, reporting_photos, table, timed
from torch import nn

import unperturb

SECONDS = 0.5
RANGE = {"clip_values": (0.0, 1.0)}
# ART solves for one image after another, so its time for more than this many is extrapolated.
TV_IMAGES = 4


def typical(work: Callable[[], object]) -> float:
    """The median time. The first call is a warm-up, unless it was slow enough not to need one."""
    times = [timed(work)[1]]
    if times[0] < 2 * SECONDS:
        times = [timed(work)[1] for _ in range(min(300, 3 + int(SECONDS / times[0])))]
    return statistics.median(times)


def main() -> None:
    arguments = parser(__doc__, "baselines").parse_args()
    photos = reporting_photos(arguments.data, nn.Identity(), 256)[0]
    print(machine(photos.device))
    peers = {
        "quantize:levels=8": art.FeatureSqueezing(bit_depth=3, **RANGE),
        "median:kernel=3": art.SpatialSmoothing(3, channels_first=True, **RANGE),
        "jpeg:quality=50": art.JpegCompression(quality=50, channels_first=True, **RANGE),
        "tv": art.TotalVarMin(**RANGE),
    }
    rows = []
    for spec, peer in peers.items():
        for count in 1, 256:
            ours = typical(functools.partial(unperturb.purifier(spec), photos[:count]))
            # ART's total variation takes its channels last.
            given = (
                photos[: min(count, TV_IMAGES)].permute(0, 2, 3, 1)
                if spec == "tv"
                else photos[:count]
            )
            theirs = (
                typical(functools.partial(peer, given.contiguous().numpy())) * count / len(given)
            )
            mark = " (extrapolated)" * (len(given) < count)
            rows.append(
                [
                    f"`{spec}`",
                    count,
                    f"{1e3 * ours:,.2f}",
                    f"{1e3 * theirs:,.2f}{mark}",
                    f"{theirs / ours:.1f}×",
                ]
            )
    table("Milliseconds", ["Defense", "Photos", "Ours", "ART", "Speed"], rows)


if __name__ == "__main__":
    main()
