from django.test import TestCase, TransactionTestCase
from shop.models import Maker

import pgfresh.django


def names():
    return [maker.name for maker in Maker.objects.all()]


class RolledBack(TestCase):
    def check(self, name):
        assert [names() for _ in range(3)] == [[]] * 3
        Maker.objects.create(name=name)
        with self.assertNumQueries(3):
            assert [names() for _ in range(3)] == [[name]] * 3

    def test_one(self):
        self.check("one")

    def test_two(self):
        self.check("two")


class Committed(TransactionTestCase):
    def check(self, name):
        assert names() == []
        Maker.objects.create(name=name)
        hits = pgfresh.django.stats()["hits"]
        with self.assertNumQueries(5):
            assert [names() for _ in range(5)] == [[name]] * 5
        assert pgfresh.django.stats()["hits"] > hits

    def test_one(self):
        self.check("one")

    def test_two(self):
        self.check("two")
