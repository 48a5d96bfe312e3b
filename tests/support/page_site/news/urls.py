from django.http import HttpResponse
from django.urls import path

from news import views

urlpatterns = [
    *(
        path(name, view, {"number": 1} if name == "number" else {}, name=name)
        for name, view in (views.CACHED | views.UNCACHED).items()
    ),
    path("versions", views.showing(views.versions)),
    path("log-in/<name>", views.log_in),
    path("post", lambda _: HttpResponse()),
]
