"""Publishes the site's pages through Wagtail's own API, and prints the id and the path of each."""

import json

import django

SECTIONS, PAGES_EACH = 5, 10


def main() -> None:
    django.setup()
    from home.models import HomePage

    def publish(parent: HomePage, title: str) -> HomePage:
        page = HomePage(title=title, search_description=f"All about {title}", show_in_menus=parent is home)
        parent.add_child(instance=page)
        page.save_revision().publish()
        return page

    home = HomePage.objects.get()
    sections = [publish(home, f"Section {number}") for number in range(SECTIONS)]
    pages = [publish(section, f"Article {number}") for section in sections for number in range(PAGES_EACH)]
    print(json.dumps([(page.id, page.url) for page in pages]))


if __name__ == "__main__":
    main()
