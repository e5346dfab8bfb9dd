import numpy as np
import pytest

from noc_gym.physics.arm import DEFAULT_MODEL, Arm

TEXT = DEFAULT_MODEL.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format_version = 1", "format_version = 2", "format 2.*Upgrade"),
        ("format_version = 1", "", "format_version: Field required"),
        ("mass = 2.0325", "mass = -2", r"segments\.upper_arm\.mass: .*greater than 0"),
        ("mass = 2.0325", "mass = nan", r"upper_arm\.mass: .*finite"),
        ("mass = 2.0325", "mass = true", r"upper_arm\.mass: .*number"),
        ("mass = 2.0325", "mass = 2,0325", "not TOML.*line"),
        ("centre = 0.1626", "centre = 16.26", "centre.*upper_arm"),
        ("0.01310, 0.00403", "0.1310, 0.00403", "upper_arm: No body has"),
        ("elbow = [0.0, 130.0]", "elbow = [130.0, 0.0]", "lower limit of elbow"),
        ("[0.0494, 0.0366, 0.9981]", "[0, 0, 0]", "elbow_axis"),
        ("[0.0069, -0.5509, 0.2027]", "[6.9, -550.9, 202.7]", "m apart"),
        ("peak_force = 259.88", "peak_force = -1", r"muscles\.DELT3\.peak_force"),
        ("peak_force = 259.88", "peak_forse = 1", "DELT3.*Did you mean 'peak_force'"),
        ("tendon_length = 0.038", "tendon_length = 0.38", "tendon_length of DELT3"),
        ("optimal_length = 0.1367", "optimal_length = 0.01367", "DELT3.*optimal lengths"),
        ("pennation = 18.0", "pennation = 95", r"DELT3\.pennation"),
        ("\nPQ = {", "\nPQQ = {", "Did you mean 'PQ'"),
        ("\nPQ = {", "\n# PQ = {", "no polynomial for PQ"),
        ("\nPQ = {", "\nPQ = { ae = 1,", "lengths.PQ: 'ae'"),
    ],
)
def test_a_wrong_model_is_refused_with_its_cause(tmp_path, old, new, cause):
    assert old in TEXT
    path = tmp_path / "wrong.toml"
    path.write_text(TEXT.replace(old, new), encoding="utf-8")
    with pytest.raises(ValueError, match=cause):
        Arm(path)


def test_a_model_saved_on_windows_is_the_same(tmp_path, arm):
    path = tmp_path / "mon modèle.toml"
    path.write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert Arm(path).model == arm.model


def test_a_huge_file_is_refused(tmp_path):
    path = tmp_path / "huge.toml"
    path.write_text(TEXT + "#" * 4_000_000, encoding="utf-8")
    with pytest.raises(ValueError, match="over the limit"):
        Arm(path)


def test_the_letters_of_a_term_commute(edited):
    arm = Arm(edited(PQ="{ constant = 0.03, pe = 0.001, ep = 0.002 }"))
    assert arm.muscle_lengths([0, 0, 0, 2, 0.5])[-1] == pytest.approx(0.033)
    np.testing.assert_allclose(arm.moment_arms([0, 0, 0, 2, 0.5])[-1], [0, 0, 0, -0.0015, -0.006])
