from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from fedvul.cli.reference_pages import write_pages
from tests.docs.pages import read


def test_the_reference_pages_say_what_the_code_does(tmp_path):
    with ProcessPoolExecutor(1, get_context("forkserver")) as fresh:  # other tests register plug-ins in this process
        fresh.submit(write_pages, tmp_path).result()
    for name in ("keys.md", "commands.md"):
        written = (tmp_path / name).read_text("utf-8").splitlines()
        assert read(f"docs/{name}").splitlines() == written, f"docs/{name} is out of date. Run `make reference`."
        assert [line for line in written if line.endswith("|  |")] == [], "These have no help text."
