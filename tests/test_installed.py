"""The package as users install it, in a project that has a data.py and a train.py of its own."""

import re
import shutil
import sys

import pytest

from tests.support import BIN, LAUNCH, QUICK, ROOT, class_folders, noise, result_of, run

PIP = [
    BIN / "pip",
    "install",
    "--no-deps",
    "--no-index",
    "--no-build-isolation",
    "--target",
    "site",
]


def from_a_wheel(tmp_path):
    run(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=ROOT
    )
    return next(tmp_path.glob("dist/*.whl"))


def from_a_git_address(tmp_path):
    origin = tmp_path / "origin"
    for name in ("netlib", "data"):
        shutil.copytree(ROOT / name, origin / name)
    for name in ("pyproject.toml", "README.md", "train.py", ".gitignore"):
        shutil.copy(ROOT / name, origin)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *words, cwd=origin)
    return f"git+{origin.as_uri()}"


@pytest.mark.parametrize("source", [from_a_wheel, from_a_git_address])
def test_the_readme_s_script_runs_beside_the_user_s_modules(source, tmp_path, monkeypatch):
    run(*PIP, source(tmp_path))
    installed = {path.name for path in tmp_path.glob("site/*") if path.suffix != ".dist-info"}
    assert installed == {"netlib", "bin"}

    project = tmp_path / "project"
    class_folders(project / "photos", {"red": 20, "green": 20})
    noise(99, tint=1).save(project / "new.jpg")
    for name in ("data.py", "train.py"):
        (project / name).write_text("raise SystemExit('imported by mistake')")
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert len(list(filter(None, script.splitlines()))) <= 10
    (project / "mine.py").write_text(f"{script}print(netlib.__file__)")
    monkeypatch.chdir(project)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    *_, answer, home = run(sys.executable, "mine.py").splitlines()
    assert answer.split()[:2] == ["1.0", "green"]
    assert home.startswith(str(tmp_path / "site"))
    assert len(list(project.glob("runs/net-photos-*/report.html"))) == 1
    script_or_module = [tmp_path / "site/bin/netlib-train"], [*LAUNCH, "-m", "netlib.train"]
    run(*script_or_module[source is from_a_wheel], *QUICK, "--out", "named")
    assert result_of(project / "named")["test_count"] == 180
