"""`docs/ops.md` is what `docs/make_ops.py` writes, and that is true of the ops' real calls."""

import re
import subprocess
import sys

import pytest

from docs import make_ops
from tests.transforms.test_every_op import collected_calls

PAGE = make_ops.ROOT / "docs" / "ops.md"


def in_a_new_python(program):
    """The generator imports all of minigraph, which no other test should find done."""
    command = [sys.executable, "-X", "utf8", "-c", program]
    run = subprocess.run(command, cwd=make_ops.ROOT, capture_output=True, encoding="utf-8")
    if run.returncode:
        pytest.fail(run.stderr.splitlines()[-1], False)
    return run.stdout


def rows():
    """Return the inputs and the attributes that the page gives for each op."""
    cells = re.findall(r"^\| `(\w+)`.*?\|(.*?)\|(.*?)\|", PAGE.read_text("utf-8"), re.MULTILINE)
    return {name: [re.findall(r"`(.*?)`", cell) for cell in rest] for name, *rest in cells}


def test_the_page_is_not_stale():
    fresh = in_a_new_python("from docs import make_ops; print(make_ops.table(), end='')")
    written = PAGE.read_text("utf-8")
    if written != fresh:
        changed = "\n".join(sorted({*written.splitlines()} ^ {*fresh.splitlines()})[:6])
        pytest.fail(f"docs/ops.md is stale; run `python -m docs.make_ops`\n{changed}", False)


def test_the_generator_has_no_entry_for_an_op_that_is_gone():
    entries = {*make_ops.MEANINGS, *make_ops.PARAMETERS} - rows().keys()
    assert not [name for name in entries if "Apply" not in name], "delete it in docs/make_ops.py"


def test_list_ops_has_all_but_the_back_ends_own_in_a_new_program():
    program = "from minigraph import extend; print(*[op.name for op in extend.list_ops()])"
    listed = in_a_new_python(program).split()
    sections = PAGE.read_text("utf-8").split("\n## ")
    of_back_ends = "".join(each for each in sections if each.startswith("[`backends/"))
    assert listed == sorted(rows().keys() & listed)
    assert [name for name in rows().keys() - listed if f"| `{name}`" not in of_back_ends] == []


def test_find_op_finds_one_of_a_package_that_is_not_yet_imported():
    program = "from minigraph import extend; print(extend.find_op('IteratorGetNext'))"
    assert in_a_new_python(program) == "<Op IteratorGetNext>\n"


def test_real_calls_have_the_inputs_and_the_attributes_of_the_page():
    table, wrong = rows(), set()
    calls = [(name, *call) for name, each in collected_calls().items() for call in each]
    assert len({name for name, _, _ in calls}) > 150
    for name, inputs, attributes in calls:
        names, keys = table[name]
        count = sum(not each.startswith("*") for each in names)
        fits = len(inputs) >= count if count < len(names) else len(inputs) == count
        if not (fits and attributes.keys() <= set(keys)):
            wrong.add(f"{name}: {len(inputs)} inputs and {sorted(attributes)}")
    assert not wrong, "give the right names in PARAMETERS, in docs/make_ops.py"


def test_an_op_without_a_meaning_is_refused_with_what_to_write():
    program = "from docs import make_ops; del make_ops.MEANINGS['Const']; make_ops.table()"
    with pytest.raises(pytest.fail.Exception, match=r"Const.*MEANINGS in docs/make_ops.py"):
        in_a_new_python(program)
