import re
import uuid

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.db import transaction
from django.test import Client

from aibatch_celery import StoreError
from aibatch_celery.contrib.django.admin import BatchAdmin
from tests.support.world import prompts

LIST = "/admin/aibatch/batch/"


def visitor(*verbs, is_staff=True, **options):
    user = User.objects.create(username=uuid.uuid4().hex, is_staff=is_staff)
    user.user_permissions.set(Permission.objects.get(codename=f"{verb}_batch") for verb in verbs)
    client = Client(**options)
    client.force_login(user)
    return client


def listed(response):
    return re.findall(rf'<th scope="row"><a href="{LIST}(\w+)/"', response.text)


def running(world):
    world.sim.duration = float("inf")
    batch = world.submit(prompts(2))
    world.run_for(10)
    return batch


def given_up(world):
    world.sim.inject("retrieve", 401, times=None)
    batch = world.finish(prompts(1))
    world.sim.clear_faults()
    assert batch.status == "given_up"
    return batch


def test_the_list_is_paged_and_keeps_its_filters(world, monkeypatch):
    monkeypatch.setattr(BatchAdmin, "list_per_page", 2)
    done = [world.finish(prompts(1), tags=["a&b"]).id for _ in range(3)][::-1]
    pending = world.submit(prompts(1)).id
    client = visitor("view")
    assert listed(client.get(LIST)) == [pending, done[0]]
    assert listed(client.get(LIST, {"status": "pending"})) == [pending]
    first = client.get(LIST, {"status": "completed", "tag": "a&b"})
    older = re.search(r'href="([^"]+)" class="showall" rel="next"', first.text)[1].replace("&amp;", "&")
    second = client.get(LIST + older)
    assert listed(first) + listed(second) == done
    assert "tag=a%26b" in older
    assert 'rel="next"' not in second.text


@pytest.mark.parametrize("address", ["?status=nonsense", "?before=%00", "nosuchbatch/", "%00/cancel/"])
def test_a_bad_address_leads_back_to_the_list_with_a_warning(world, address):
    response = visitor("view", "cancel").get(LIST + address, follow=True)
    assert response.redirect_chain == [(LIST, 302)]
    assert '<li class="warning">' in response.text


def test_reading_takes_staff_status_and_the_view_permission(world):
    batch = running(world)
    for page in (LIST, f"{LIST}{batch.id}/"):
        assert Client().get(page).url.startswith("/admin/login/")
        assert visitor("view", is_staff=False).get(page).url.startswith("/admin/login/")
        assert visitor("cancel", "resume").get(page).status_code == 403
        assert visitor("view").get(page).status_code == 200
    assert LIST in visitor("view").get("/admin/").text
    assert LIST not in visitor().get("/admin/").text


@pytest.mark.parametrize(
    ("verb", "prepare", "before", "after"),
    [("cancel", running, "running", "cancelled"), ("resume", given_up, "given_up", "completed")],
)
def test_an_action_takes_its_own_permission_a_post_and_a_csrf_token(world, verb, prepare, before, after):
    batch = prepare(world)
    page, action = f"{LIST}{batch.id}/", f"{LIST}{batch.id}/{verb}/"
    other = visitor(*{"view", "cancel", "resume"} - {verb})
    assert action not in other.get(page).text
    assert other.post(action).status_code == 403
    allowed = visitor("view", verb, enforce_csrf_checks=True)
    assert action in allowed.get(page).text
    allowed.get(action)
    assert allowed.post(action).status_code == 403
    assert batch.refresh().status == before

    assert allowed.post(action, {"csrfmiddlewaretoken": allowed.cookies["csrftoken"].value}).url == page
    world.run()
    assert batch.refresh().status == after
    assert LogEntry.objects.get(object_id=batch.id).get_admin_url() == page
    assert "has nothing" in visitor("view", verb).post(action, follow=True).text


def test_a_batch_whose_transaction_rolled_back_cannot_be_sent_from_the_admin(make_world):
    world = make_world("memory://")
    with transaction.atomic():
        batch = world.submit(prompts(1))
        transaction.set_rollback(True)
    visitor("view", "resume").post(f"{LIST}{batch.id}/resume/")
    world.run_for(60)
    assert world.sim.calls == []


def test_a_store_that_is_down_gives_its_reason(make_world, monkeypatch):
    def fail(*_, **__):
        raise StoreError("The store is down.")

    monkeypatch.setattr(make_world("memory://").store, "scan", fail)
    response = visitor("view").get(LIST)
    assert (response.status_code, "The store is down." in response.text) == (503, True)
