import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import fedvul
from docs.generator.pages import write_pages
from tests.docs.pages import GENERATED, read


def test_the_reference_pages_say_what_the_code_does(tmp_path):
    with ProcessPoolExecutor(1, get_context("forkserver")) as fresh:  # other tests register plug-ins in this process
        fresh.submit(write_pages, tmp_path).result()
    for page in GENERATED:
        written = (tmp_path / Path(page).name).read_text("utf-8").splitlines()
        assert read(page).splitlines() == written, f"{page} is out of date. Run `make reference`."
        assert [line for line in written if line.endswith("|  |")] == [], "These have no help text."


def test_the_api_page_has_every_public_name_and_what_a_handler_is_given():
    described = set(re.findall(r"^(?:### |- `)(\w+)", read("docs/api.md"), re.M))
    events = {name for name, value in vars(fedvul.events).items() if hasattr(value, "__dataclass_fields__")}
    wanted = {*fedvul.__all__, *events, "Server", "Client", "ModelHost", "private_names", "pooled", "roster"}
    assert wanted - described <= {"events", "ServerEvent", "ClientEvent"}


def test_the_api_page_names_no_internal_module():
    assert set(re.findall(r"\bfedvul\.(\w+)", read("docs/api.md"))) <= set(fedvul.__all__)
