from examples import digits


def test_the_demo_is_accurate_and_identical_in_every_mode(capsys):
    assert digits.main() == 0
    assert capsys.readouterr().out.count("moving statistics identical") == 2
