from django.db import connections, transaction
from django.http import JsonResponse
from django.urls import path

from shop.models import Maker, Product


def page(request, alias):
    product = Product.objects.using(alias).get(id=1)
    return JsonResponse([product.price, product.maker.name, product.tags.count()], safe=False)


@transaction.non_atomic_requests
async def async_page(request):
    product, maker = await Product.objects.aget(id=1), await Maker.objects.aget(id=1)
    return JsonResponse([product.price, maker.name, await product.tags.acount()], safe=False)


def write_and_fail(request):
    Product.objects.update(price=0)
    seen = [Product.objects.get(id=1).price for _ in range(3)]
    connections["default"].set_rollback(True)
    return JsonResponse(seen, safe=False)


urlpatterns = [path("page/<alias>", page), path("async", async_page), path("fail", write_and_fail)]
