import platform

import pytest

from noc_gym.experiments import machine

X86 = "processor\t: 0\ncpu family\t: {}\nmodel\t\t: {}\nmodel name\t: AMD EPYC\npower management:\n"


@pytest.fixture
def cpuinfo(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CPUINFO", tmp_path / "cpuinfo")
    return machine.CPUINFO


def test_two_generations_with_one_name_are_told_apart(cpuinfo):
    cpuinfo.write_text(X86.format(23, 1))
    assert machine.hardware() == "AMD EPYC (family 23, model 1), 1 thread"
    cpuinfo.write_text(X86.format(25, 17))
    assert machine.hardware(2, "H100") == "AMD EPYC (family 25, model 17), 2 threads, H100"


def test_a_processor_that_linux_does_not_name_gets_the_platform_s_name(cpuinfo, monkeypatch):
    monkeypatch.setattr(platform, "processor", lambda: "arm")
    assert machine.hardware() == "arm, 1 thread"
    cpuinfo.write_text("processor\t: 0\nCPU part\t: 0xd0c\n")
    assert machine.hardware() == "arm, 1 thread"
