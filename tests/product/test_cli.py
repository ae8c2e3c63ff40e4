import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import featurestore as fs
from fakes import picture, write
from servers import wait_until

SCORING = ["store.zarr", "photos", "--concepts", "concepts.json"]
COMMANDS = [
    (["embed", "store.zarr", "photos", "--name", "other"], {"rows": 18, "encoded": 0, "cached": 18}, "has 18 rows"),
    (["embed-text", "store.zarr", "--concepts", "concepts.json"], {"encoded": 0, "cached": 30}, "30 were cached"),
    (["export", "store.zarr", "photos", "out.npz"], {"rows": 18}, "Wrote 18 rows to out.npz"),
    (["score", *SCORING, "--review", "5%", "--out", "out.csv"], {"method": "orca-r"}, "1 images go to review"),
    (["why", *SCORING, "red/5.png"], {"prediction": "green", "label": "red"}, "red/5.png: green"),
    (["calibrate", *SCORING, "--risk", "0.5"], {"coverage": 1}, "accepts 100.0% of these 18"),
    (["cluster", "store.zarr", "photos", "-k", "3"], {"rows": 18}, "a photo of a blue"),
    (["explain", *SCORING], {"performance": 15 / 18}, "Nothing found"),
    (["search", "store.zarr", "photos", "--id", "red/0.png", "-k", "1"], {"query": "red/0.png"}, "1.0000"),
    (["compare", "store.zarr", "photos", "concepts.json", "concepts.json"], {"flips": []}, "Of 18 images, 0 flipped"),
    (["concepts", "select", *SCORING, "--out", "chosen.yaml"], {"chosen_by": 18}, "9 concepts for 3 classes"),
    (["info", "store.zarr"], {"width": 24}, "18 images"),
    (["versions", "store.zarr", "photos"], {"name": "photos"}, "newest"),
    (["verify", "store.zarr"], {"ok": True}, "The store is whole"),
    (["compact", "store.zarr"], {"pruned_vectors": 0}, "pruned 0 vectors"),
    (["sync", "store.zarr", "copy.h5"], {"vectors": 18}, "Copied 0 image vectors"),
]


@pytest.mark.parametrize(("arguments", "values", "text"), COMMANDS, ids=[command[0][0] for command in COMMANDS])
def test_commands_print_text_or_one_json_object(store, cli, arguments, values, text):
    printed = cli(*arguments, "--json").json
    assert ({name: printed[name] for name in values}, type(printed["notices"])) == (values, list)
    done = cli(*arguments)
    assert (done.status, text in done.out) == (0, True), done.out


def test_json_has_fractions_and_tables_have_percent(store, cli):
    assert cli("score", *SCORING, "--json").json["methods"]["orca-r"]["accuracy"] == 15 / 18
    assert "83.33" in cli("score", *SCORING).out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["score", "store.zarr", "fotos", "--concepts", "concepts.json"], 1, "Did you mean photos?"),
        (["why", *SCORING, "red/0.pgn.png"], 1, "Did you mean red/0.png?"),
        (["score", *SCORING, "--method", "orca"], 2, "Did you mean orca-"),
        (["score", *SCORING, "--where", "label=rde"], 1, "Did you mean red?"),
        (["score", *SCORING, "--prompt", "a photo"], 2, "needs {}"),
        (["score", *SCORING, "-k", "0"], 2, "-k takes"),
        (["score", *SCORING, "--out", "out.doc"], 2, "must end in"),
        (["score", *SCORING, "--out", "concepts.json/out.csv"], 1, "concepts.json"),
        (["score", "store.zarr", "photos"], 2, "--concepts"),
        (["embed", "store.zarr", "absent", "--name", "photos"], 1, "absent does not exist"),
        (["info", "absent.zarr"], 1, "no store"),
        (["sync", "store.zarr", "localhost:8000"], 2, "http://host:port"),
        (["scor"], 2, "score"),
    ],
)
def test_mistakes_get_a_message_and_a_status(store, cli, arguments, status, message):
    done = cli(*arguments)
    assert (done.status, done.out) == (status, "")
    assert message in done.err
    done = cli(*arguments, "--json")
    assert (done.status, message in json.loads(done.out)["error"]) == (status, True)


def test_verify_fails_on_damage(store, cli, tmp_path):
    next((tmp_path / "store.zarr/cache/images").glob("*/vectors/c/0/0")).unlink()
    done = cli("verify", "store.zarr")
    assert (done.status, "vectors/c/0/0 is missing" in done.out) == (1, True)


def test_markup_and_escapes_stay_text_in_the_terminal(store, cli):
    write("odd/[bold]\x1b[2J.png", picture("red"))
    fs.embed(store, "odd", name="odd")
    assert "[bold]\\x1b[2J.png" in cli("search", "store.zarr", "odd", "a photo of a red").out


def test_ctrl_c_stops_cleanly_and_keeps_the_finished_work(store, tmp_path):
    for number in range(400):
        write(f"many/{number}.png", picture("red", 5000 + number))
    script = """
import time, fakes, featurestore as fs, featurestore_cli.main
class Slow(fakes.ColourEncoder):
    def encode_images(self, pixels):
        if self.images == 40:
            open("stuck", "w")
            time.sleep(600)
        return super().encode_images(pixels)
Store = fs.Store
fs.Store = lambda address, **_: Store(address, encoder=Slow())
featurestore_cli.main.run()
"""
    process = subprocess.Popen(
        [sys.executable, "-c", script, "embed", "store.zarr", "many", "--name", "many"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(Path("stuck").exists)
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=60)[1].splitlines()[-1], process.returncode) == ("Stopped.", 130)
    assert fs.embed(store, "many", name="many").cached == 40


def test_a_failed_write_leaves_the_earlier_output(store, monkeypatch):
    def break_off(table, stream, options):
        raise KeyboardInterrupt

    out = write("out/queue.csv", "earlier")
    monkeypatch.setattr("pyarrow.csv.write_csv", break_off)
    with pytest.raises(KeyboardInterrupt):
        fs.score(store, "photos", concepts="concepts.json", out=out)
    assert [file.read_text() for file in out.parent.iterdir()] == ["earlier"]
