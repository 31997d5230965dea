import sys
from pathlib import Path

import pytest

from graphward import GraphwardError, load_dataset, to_dgl
from graphward.cli import install_dgl
from graphward.io import dgl as dgl_adapter
from graphward.models.adapters.custom import load_code


def write_distribution(directory, version, source):
    (directory / "dgl").mkdir(parents=True)
    (directory / "dgl/__init__.py").write_text(source)
    (directory / f"dgl-{version}.dist-info").mkdir()
    (directory / f"dgl-{version}.dist-info/METADATA").write_text(f"Name: dgl\nVersion: {version}\n")


@pytest.mark.parametrize("state", ["it is missing", "the installed DGL 0.1.3 cannot be imported"])
def test_import_error_names_install_command(state, monkeypatch, tmp_path):
    dataset = load_dataset("synthetic")
    if "0.1.3" in state:
        write_distribution(tmp_path / "site", "0.1.3", "from collections import Mapping")
        monkeypatch.syspath_prepend(tmp_path / "site")
        monkeypatch.delitem(sys.modules, "dgl", raising=False)
    else:
        monkeypatch.setitem(sys.modules, "dgl", None)
        monkeypatch.setattr(dgl_adapter, "get_dgl_version", lambda: None)
    Path("model.py").write_text("import dgl\nclass Model: ...")
    for use_dgl in (lambda: to_dgl(dataset), lambda: load_code("model.py:Model")):
        with pytest.raises(GraphwardError, match=f"{state}. Run `graphward install-dgl`"):
            use_dgl()


def test_other_import_error_is_not_wrapped():
    Path("model.py").write_text("import absent_library")
    with pytest.raises(GraphwardError, match="No module named 'absent_library'"):
        load_code("model.py:Model")


@pytest.mark.parametrize("download_fails", [False, True])
def test_old_version_is_replaced_only_after_download(download_fails, monkeypatch, tmp_path):
    site_packages, actions = tmp_path / "site", []
    write_distribution(site_packages, "0.1.3", "old")

    def run_installer(action, *arguments):
        actions.append(action)
        if download_fails:
            raise GraphwardError("offline")
        if "--target" in arguments:
            write_distribution(Path(arguments[arguments.index("--target") + 1]), "1.1.3", "new")

    monkeypatch.setattr(install_dgl, "_run_installer", run_installer)
    monkeypatch.setattr(install_dgl.sysconfig, "get_path", lambda _: site_packages)
    if download_fails:
        with pytest.raises(GraphwardError, match="offline"):
            install_dgl.install_wheel("1.1.3", uninstall_first=True)
    else:
        install_dgl.install_wheel("1.1.3", uninstall_first=True)
    assert actions[:2] == (["install"] if download_fails else ["install", "uninstall"])
    assert (site_packages / "dgl/__init__.py").read_text() == ("old" if download_fails else "new")
    assert not list(site_packages.glob(".dgl-*"))
