import unittest

from median import median


class MedianTest(unittest.TestCase):
    def test_odd(self) -> None:
        self.assertEqual(median([9, 1, 2]), 2)

    def test_even(self) -> None:
        self.assertEqual(median([4, 1, 10, 2]), 3)

    def test_the_list_is_left_alone(self) -> None:
        numbers: list[float] = [2, 1]
        median(numbers)
        self.assertEqual(numbers, [2, 1])
