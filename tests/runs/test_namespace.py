"""The lazy public namespace."""

import pytest

import asa_garage


@pytest.mark.parametrize("name", asa_garage.__all__)
def test_each_public_name_resolves_to_the_object_of_that_name(name):
    assert getattr(asa_garage, name).__name__ == name


def test_an_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'trian'"):
        _ = asa_garage.trian
