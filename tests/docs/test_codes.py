"""The page of error and note codes lists exactly the codes in the source, and each is tested."""

import ast
import re

from tests.service import ROOT

NODES = [
    node
    for path in (ROOT / "app").rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text("utf-8")))
]
ERROR_SECTION, NOTE_SECTION = (ROOT / "docs/codes.md").read_text("utf-8").split("\n## Notes\n")


def find_error_constructors():
    """Return the index of the `code` argument of each class or function that makes an error."""
    code_indices = {"Refusal": 0, "_InvalidCell": 0}
    classes = [node for node in NODES if isinstance(node, ast.ClassDef)]
    for _ in range(2):  # Subclasses, and then their subclasses.
        for node in classes:
            if any(ast.unparse(base) in code_indices for base in node.bases):
                code_indices[node.name] = 0
    for node in NODES:
        if isinstance(node, ast.FunctionDef) and node.name != "__init__":
            names = [argument.arg for argument in node.args.args if argument.arg != "self"]
            if "code" in names and re.search("Error|Response", ast.unparse(node.returns)):
                code_indices[node.name] = names.index("code")
    return code_indices


def collect_codes(code_indices):
    codes = set()
    for node in NODES:
        if isinstance(node, ast.Call):
            index = code_indices.get(ast.unparse(node.func).rpartition(".")[2])
            arguments = [] if index is None else node.args[index : index + 1]
            arguments += [k.value for k in node.keywords if index is not None and k.arg == "code"]
            codes |= {each.value for each in arguments if isinstance(each, ast.Constant)}
    return {code for code in codes if str(code).isidentifier()}


def collect_template_codes():
    """Return the keys of the module-level dicts from which a module makes notes by their code."""
    texts = (path.read_text("utf-8") for path in (ROOT / "app").rglob("*.py"))
    return {
        key.value
        for text in texts
        if re.search(r"Note\(\s*code\b", text)
        for node in ast.parse(text).body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict)
        for key in node.value.keys
    }


def parse_documented_codes(section):
    return set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE))


def test_error_codes_match_the_source():
    assert parse_documented_codes(ERROR_SECTION) == collect_codes(find_error_constructors())


def test_note_codes_match_the_source():
    codes = collect_codes({"Note": 0, "CoreNote": 0}) | collect_template_codes()
    assert parse_documented_codes(NOTE_SECTION) == codes


def test_every_code_is_expected_by_a_test():
    """`tests/api/test_rare_codes.py` has a request for each code that no other test needs."""
    texts = {
        node.value
        for path in (ROOT / "tests").rglob("test_*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant)
    }
    assert parse_documented_codes(ERROR_SECTION + NOTE_SECTION) - texts == set()
