import asyncio
import io
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import torch
from helpers import CLASS_NAMES, Counting, browser_page, photos
from PIL import Image

import unperturb
from unperturb.images import Picture, png, read_picture
from unperturb.pixels import to_bytes
from unperturb.server import uploads
from unperturb.server.app import create_app

IMAGES = photos(24)
FILES = [png(Picture.of(image)) for image in IMAGES]


def talk(app, conversation):
    async def run():
        transport = httpx2.ASGITransport(app)
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await conversation(client)

    return asyncio.run(run())


def post(app, path, **request):
    return talk(app, lambda client: client.post(path, **request))


@pytest.fixture
def model(tiny):
    return unperturb.load_classifier(tiny)


@pytest.fixture
def app(model):
    specs = "median", "jpeg:quality=20+median", "restore:weights=mnist"
    return create_app({spec: unperturb.defend(model, spec) for spec in specs})


def test_it_answers_as_the_library_does(app, model):
    spec = "jpeg:quality=20+median"
    for request in {"content": FILES[1]}, {"files": {"file": ("a.png", FILES[1])}}:
        answer = post(app, "/v1/purify", params={"defense": spec}, **request)
        expected = to_bytes(unperturb.purifier(spec)(IMAGES[1:2]))[0]
        assert torch.equal(read_picture(answer.content).samples, expected)
        confidence, label = unperturb.defend(model, "median")(IMAGES[1:2])[0].softmax(0).max(0)
        assert post(app, "/v1/classify", **request).json() == {
            "label": label,
            "name": CLASS_NAMES[label],
            "confidence": pytest.approx(float(confidence), abs=1e-4),
        }


def test_it_describes_itself_and_has_no_attack_unless_asked(app):
    assert talk(app, lambda client: client.get("/healthz")).json() == {"status": "ok"}
    paths = talk(app, lambda client: client.get("/openapi.json")).json()["paths"]
    assert sorted(paths) == ["/healthz", "/v1/classify", "/v1/purify"]
    assert post(app, "/v1/compare", content=FILES[0]).status_code == 404


def blank(width, height):
    Image.new("1", (width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


async def endless():
    while True:
        yield bytes(2**20)


@pytest.mark.parametrize("path", ["/v1/purify", "/v1/classify"])
@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        (lambda: {"content": b""}, 400, "empty"),
        (lambda: {"content": FILES[0][:300]}, 400, "cut off"),
        (lambda: {"content": b"<svg/>"}, 400, "not an image"),
        (lambda: {"content": b"\0\0\0\x18ftypheic" + bytes(20)}, 400, "HEIC"),
        (lambda: {"content": blank(5001, 5000)}, 413, "25 megapixels"),
        (lambda: {"content": bytes(32 * 2**20 + 1)}, 413, "32 MB"),
        (lambda: {"content": endless()}, 413, "32 MB"),
        (lambda: {"files": {"file": FILES[0]}, "data": {"defense": "none"}}, 422, "one file"),
        (
            lambda: {"content": b"x", "headers": {"content-type": "multipart/form-data"}},
            400,
            "boundary",
        ),
        (lambda: {"content": FILES[0], "params": {"defense": "/etc"}}, 422, "Choices: median"),
        (lambda: {"content": FILES[0], "params": {"defense": "median:kernel=9"}}, 422, "Unknown"),
        (lambda: {"content": FILES[0], "params": {"seed": 1}}, 422, "not 'seed'"),
        (
            lambda: {"content": FILES[0], "params": {"defense": "restore:weights=mnist"}},
            400,
            "grey",
        ),
        (lambda: {"content": FILES[0], "headers": {"origin": "http://a.invalid"}}, 403, "site"),
        (lambda: {"content": FILES[0], "headers": {"host": "a.invalid"}}, 403, "localhost"),
    ],
)
def test_a_bad_request_is_told_why_and_the_server_goes_on(app, path, request_, status, cause):
    answer = post(app, path, **request_())
    assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text
    assert post(app, path, content=FILES[0]).status_code == 200


def test_a_stalled_upload_gives_its_place_back(model, monkeypatch):
    async def stalled():
        yield b"x"
        await asyncio.sleep(60)

    monkeypatch.setattr(uploads, "UPLOAD_SECONDS", 0.05)
    app = create_app({"none": unperturb.defend(model, "none")}, queue=1)
    assert post(app, "/v1/classify", content=stalled()).status_code == 408
    assert post(app, "/v1/classify", content=FILES[0]).status_code == 200


def test_a_token_guards_the_work(model):
    app = create_app({"none": unperturb.defend(model, "none")}, token="sesame")
    for token, status in (None, 401), ("sesam", 401), ("sesame", 200):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        assert post(app, "/v1/classify", content=FILES[0], headers=headers).status_code == status
    assert talk(app, lambda client: client.get("/healthz")).status_code == 200


def test_a_burst_is_batched_or_turned_away_and_nobody_gets_anothers_answer(model):
    release, counted = threading.Event(), Counting(model)
    app = create_app({"held": unperturb.defend(counted, lambda x: release.wait(60) and x)}, queue=8)

    async def burst(client):
        asks = [
            asyncio.ensure_future(client.post("/v1/classify", content=FILES[i % 24]))
            for i in range(80)
        ]
        while sum(ask.done() for ask in asks) < 72:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.5)  # For the decoders.
        release.set()
        return await asyncio.gather(*asks)

    answers = talk(app, burst)
    served = {i: answer.json() for i, answer in enumerate(answers) if answer.status_code == 200}
    refused = [a for a in answers if a.status_code == 503 and a.headers["retry-after"] == "1"]
    assert (len(served), len(refused), sum(counted.seen)) == (8, 72, 8) and max(counted.seen) > 1
    expected = model(IMAGES).softmax(1).amax(1).tolist()
    assert all(
        a["confidence"] == pytest.approx(expected[i % 24], abs=1e-4) for i, a in served.items()
    )


def test_one_refused_image_does_not_fail_its_batch(app):
    files = [png(Picture.of(image)) for image in photos(1, channels=1)] + FILES[:1]
    path = "/v1/purify?defense=restore:weights=mnist"
    answers = talk(app, lambda c: asyncio.gather(*(c.post(path, content=f) for f in files * 4)))
    assert [answer.status_code for answer in answers] == [200, 400] * 4


def test_it_will_not_listen_beyond_loopback_without_a_token(cli, monkeypatch):
    monkeypatch.delenv("UNPERTURB_TOKEN", raising=False)
    code, _, errors = cli("serve", "--host", "0.0.0.0")
    assert code == 2 and "UNPERTURB_TOKEN" in errors


def test_the_page_works_and_a_stop_finishes_accepted_work(tiny, tmp_path):
    arguments = (
        "--model",
        tiny,
        "--port",
        "0",
        "--eps",
        "16/255",
        "--defense",
        "median",
        "dip:max_steps=60",
    )
    command = [sys.executable, "-m", "unperturb", "serve", *arguments]
    environment = os.environ | {"UNPERTURB_TOKEN": "sesame"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            address = re.search(r"http://127.0.0.1:\d+", server.stderr.readline())[0]
            with browser_page() as (page, events):
                page.goto(address)
                page.set_input_files(
                    "#photo", {"name": "a", "mimeType": "image/png", "buffer": FILES[1]}
                )
                page.get_by_text("wants a token").wait_for()
                page.fill("#token", "sesame")
                page.get_by_role("button", name="Attack and clean").click()
                page.locator("figure").nth(2).wait_for()
                assert page.locator("figcaption").first.inner_text().startswith(CLASS_NAMES[1])
                page.wait_for_function(
                    "() => [...document.images].every(i => i.naturalWidth == 32)"
                )
                drop = page.evaluate_handle(
                    "() => { const d = new DataTransfer(); "
                    "d.items.add(new File(['x'], 'a')); return d }"
                )
                page.dispatch_event("#drop", "drop", {"dataTransfer": drop})
                page.get_by_text("not an image").wait_for()
                assert all(str(event).startswith((address, "data:")) for event in events)
            sent = threading.Event()

            def upload():
                yield FILES[0]
                sent.set()

            with ThreadPoolExecutor() as pool:
                answer = pool.submit(
                    httpx2.post,
                    f"{address}/v1/purify?defense=dip:max_steps=60",
                    content=upload(),
                    headers={"Authorization": "Bearer sesame"},
                    timeout=120,
                    trust_env=False,
                )
                sent.wait(60)
                time.sleep(0.2)
                server.send_signal(signal.SIGTERM)
                assert read_picture(answer.result().content).samples.shape == (3, 32, 32)
            server.wait(60)
        finally:
            server.kill()
