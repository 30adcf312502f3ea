"""Run with `python3 -m unittest`. A mask is an ordinary function here, under a public test key."""

import unittest

from plugin import example


class Example(unittest.TestCase):
    def test_a_value_keeps_its_pseudonym(self) -> None:
        self.assertEqual(example("Ada Lovelace"), "user-17be24c88a2781f1a3fa")
        self.assertNotEqual(example("Ada"), example("Grace"))

    def test_the_prefix_is_an_option(self) -> None:
        self.assertTrue(example("Ada", prefix="guest-").startswith("guest-"))
