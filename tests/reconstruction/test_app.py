"""The app, over HTTP and in Chromium."""

import http.client
import io
import shutil
import subprocess

import httpx
import numpy as np
import pytest
import trimesh
from helpers import SHAPEHD, shapehd_cli
from PIL import Image
from scenes import needs_backbone, scene


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    needs_backbone()
    words, folder = [SHAPEHD, "app", "--port", "0"], tmp_path_factory.mktemp("app")
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()
    assert not list(folder.iterdir())


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def post(address, files, **fields):
    return httpx.post(address, files=files, data=fields, timeout=120)


def test_the_http_interface(address, tmp_path):
    view = scene("chair")[0][0]
    photo, depth = png(view.rgb), png((view.ray_depth * 1000).astype(np.uint16))
    answer = post(address, {"image": photo}, frame="asset", height=0.8)
    assert address.startswith("http://127.0.0.1:") and 0 < float(answer.headers["x-confidence"]) < 1
    mesh = trimesh.load(io.BytesIO(answer.content), "glb", force="mesh")
    assert mesh.bounds[:, 1] == pytest.approx([0, 0.8], abs=1e-6)
    answer = post(address, [("depth", depth)] * 2, depth_kind="ray", format="stl", frame="camera")
    assert trimesh.load(io.BytesIO(answer.content), "stl").centroid[2] == pytest.approx(
        2200, abs=200
    )

    huge = png(np.zeros((9000, 9000), bool))
    for files, fields, message in [
        ({"image": b"no picture"}, {}, "cannot read the image image-1"),
        ({"image": huge}, {}, "past the limit"),
        ({"image": photo, "depth": depth}, {}, "either an image or a depth map"),
        ({"photo": photo}, {}, "files go in the fields"),
        ({"image": photo}, {"box": "1,2"}, "box"),
        ({"image": photo}, {"faces": "many"}, "bad field faces"),
        ({"image": photo}, {"format": "../x"}, "the format is one of"),
    ]:
        answer = post(address, files, **fields)
        assert answer.status_code == 400 and message in answer.text

    assert httpx.post(address, headers={"Origin": "http://another.test"}).status_code == 403
    assert httpx.get(address, headers={"Host": "another.test"}).status_code == 400
    connection = http.client.HTTPConnection("127.0.0.1", port := httpx.URL(address).port)
    connection.request("POST", "/", headers={"Content-Length": "200000000"})
    assert connection.getresponse().status == 413
    connection.close()
    taken = shapehd_cli("app", "--port", port, cwd=tmp_path, status=1)
    assert "name another --port" in taken.stderr


def test_the_page_on_a_phone(address, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import expect, sync_playwright

    def drop(name, content):
        page.set_input_files("#files", {"name": name, "mimeType": "image/png", "buffer": content})

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, faults, asked = browser.new_page(viewport={"width": 360, "height": 1400}), [], []
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address)
        drop("blank.png", png(np.full((64, 64), 255, np.uint8)))
        expect(page.locator("#error")).to_contain_text("no object was found", timeout=60_000)

        drop("<b>chair.png", png(scene("chair")[0][0].rgb))
        page.wait_for_function("() => document.getElementById('viewer').loaded")
        assert page.locator("#pictures figcaption").all_inner_texts()[:2] == ["overlay", "depth"]
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360

        page.wait_for_selector("#picture")
        frame = page.locator("#picture").bounding_box()
        page.mouse.move(frame["x"] + 0.1 * frame["width"], frame["y"] + 0.1 * frame["height"])
        page.mouse.down()
        page.mouse.move(frame["x"] + 0.9 * frame["width"], frame["y"] + 0.9 * frame["height"])
        with page.expect_response("**/preview") as boxed:
            page.mouse.up()
        assert boxed.value.ok and page.locator("#box").is_visible()

        page.click("#more")
        page.click("#variants button:nth-child(3)")
        with page.expect_download() as download:
            page.click("#download")
        assert download.value.suggested_filename.endswith("chair-v3.glb")
        assert download.value.path().read_bytes().startswith(b"glTF")
    assert not faults and all(
        url.startswith((address, f"blob:{address}", "data:")) for url in asked
    )
