"""The server beside the library, a burst on its queue, and two processes beside one.

Run it on an idle Linux machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import torch
from common import TUNING_ROWS, machine, megabytes, parser, reporting_photos, table, timed

import unperturb
from unperturb import defaults
from unperturb.modules import device_of

CLIENTS = 16
UNPERTURB = "-m", "unperturb"


def post(port: int, body: bytes) -> int:
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/classify", body)
    status = connection.getresponse().status
    connection.close()
    return status


def peak_megabytes(process: subprocess.Popen[str]) -> int:
    return round(megabytes("VmHWM", Path(f"/proc/{process.pid}/status").read_text()))


def server(data: Path, files: list[Path], device: str) -> None:
    model = unperturb.load_classifier(device=device)
    print(machine(device_of(model)))
    defended, images = unperturb.defend(model), reporting_photos(data, model, len(files))[0]
    bodies = [file.read_bytes() for file in files]
    command = [sys.executable, *UNPERTURB, "serve", "--port", "0", "--device", device]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, torch.no_grad():
        try:
            assert process.stderr
            port = int(process.stderr.readline().rpartition(":")[2])

            def ask(uploads: list[bytes], clients: int) -> Counter[int]:
                with ThreadPoolExecutor(clients) as pool:
                    return Counter(pool.map(lambda body: post(port, body), uploads))

            # They take turns, and the first turn warms both up.
            turns = [
                (
                    timed(lambda: [defended(batch) for batch in images.split(CLIENTS)])[1],
                    timed(lambda: ask(bodies, CLIENTS))[1],
                )
                for _ in range(3)
            ]
            library, served = (len(files) / min(times) for times in zip(*turns[1:], strict=True))
            row = f"{library:.1f}", f"{served:.1f}", f"{served / library:.0%}"
            table(f"Photos a second, {CLIENTS} clients", ["Library", "Server", "Ratio"], [row])
            burst = 10 * defaults.QUEUE
            rows = [["Before", "", "", peak_megabytes(process)]]
            for turn in 1, 2:
                answers = ask(bodies[:1] * burst, burst)
                rows.append([f"Burst {turn}", answers[200], answers[503], peak_megabytes(process)])
            table(f"{burst} requests at once", ["", "200", "503", "Peak MB"], rows)
        finally:
            process.terminate()


def rate(launcher: list[str], files: list[Path]) -> float:
    """Photos a second, from the first round of output to the last, so without the start-up."""
    with tempfile.TemporaryDirectory() as empty:
        command = [
            sys.executable,
            *launcher,
            *UNPERTURB,
            "classify",
            *map(str, files),
            "--device",
            "cpu",
        ]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, env=environment, cwd=empty
        ) as process:
            times = [time.perf_counter() for _ in process.stdout or ()]
    first = 2 * defaults.BATCH_SIZE
    return (len(times) - first) / (times[-1] - times[first - 1])


def main() -> None:
    options = parser(__doc__, "scaling")
    options.add_argument("--photos", type=int, default=192)
    a = options.parse_args()
    photos = unperturb.load_dataset(a.data / "photos-test", skip=TUNING_ROWS, limit=a.photos)
    files = [example.path.resolve() for example in photos.examples if example.path]
    server(a.data, files[: a.photos // 3], a.device)
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    one, two = rate([], files), rate(torchrun, files)
    row = f"{one:.1f}", f"{two:.1f}", f"{two / one:.2f}×"
    table("`classify`: photos a second, one thread a process", ["One", "Two", "Ratio"], [row])


if __name__ == "__main__":
    main()
