import os
import socket
from typing import Annotated
lazy import ipaddress

from typer import Option

from unperturb import defaults
from unperturb.cli import options
from unperturb.cli.terminal import complain
from unperturb.errors import UnperturbError, extra
lazy from unperturb.attacks.grid import file_eps
lazy from unperturb.classifiers import load_classifier
lazy from unperturb.defenses import defend
lazy from unperturb.server.app import create_app

TOKEN = "UNPERTURB_TOKEN"


def serve(
    model: options.Model = defaults.MODEL,
    defense: Annotated[
        list[str] | None,
        Option(metavar="SPEC...", help="What a request may choose among; the first by default."),
    ] = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help=f"Beyond loopback, it wants a token in {TOKEN}.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    queue: Annotated[
        int, Option(metavar="N", min=1, help="Requests held at once. More get a 503.")
    ] = defaults.QUEUE,
    page: Annotated[
        bool | None,
        Option(
            help="The page, which hands out attacks on the model. By default, only on loopback."
        ),
    ] = None,
    eps: Annotated[str, Option(metavar="E", help="The strength of the page's attack.")] = "2/255",
    device: options.Device = "auto",
    batch_size: options.BatchSize = defaults.BATCH_SIZE,
) -> None:
    """Serve an HTTP API that purifies and classifies, and a page to try it on."""
    uvicorn, *_ = (extra(module, "serve") for module in ("uvicorn", "fastapi", "python_multipart"))
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    local, token = ipaddress.ip_address(address[0]).is_loopback, os.environ.get(TOKEN, "").strip()
    if not local and not token:
        raise UnperturbError(
            f"Other machines can reach {host}, so it needs a token. Put a long random one in the "
            f"environment variable {TOKEN}."
        )
    demo_eps = file_eps(eps) if (local if page is None else page) else None
    classifier = load_classifier(model, device)
    defenses = {spec: defend(classifier, spec) for spec in defense or [defaults.DEFENSE]}
    app = create_app(defenses, token=token, queue=queue, batch_size=batch_size, demo_eps=demo_eps)
    with socket.create_server(address, family=family) as listener:
        name = f"[{host}]" if ":" in host else host
        complain(f"Listening on http://{name}:{listener.getsockname()[1]}")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
