import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from aibatch_celery.testing.simulator import Simulator
from tests.simulator.drivers import HEADERS, chat, drive, jsonl
from tests.support.needs import ROOT


@pytest.fixture(params=["socket", "in process"])
def driver(request, served):
    driver = drive(served, "anthropic", socket=request.param == "socket")
    with driver.http:
        yield driver


@pytest.mark.parametrize("after", [False, True])
def test_an_error_status_comes_before_or_after_the_work(sim, driver, after):
    sim.inject("create", 502, after=after, retry_after=7)
    reply = driver.send(["t"])
    assert (reply.status_code, reply.headers["retry-after"]) == (502, "7")
    assert sim.billed.total() == after
    assert driver.send(["t"]).is_success


@pytest.mark.parametrize("after", [False, True])
def test_a_hangup_comes_before_or_after_the_work(sim, driver, after):
    sim.inject("create", "hangup", after=after)
    with pytest.raises(httpx.RemoteProtocolError):
        driver.send(["t"])
    assert sim.billed.total() == after


def test_a_stall_outlasts_the_clients_patience(sim, driver):
    sim.inject("create", "stall", seconds=60)
    driver.http.timeout = httpx.Timeout(5, read=0.05)
    with pytest.raises(httpx.ReadTimeout):
        driver.send(["t"])
    assert not sim.batches()


def test_a_cut_download_stops_a_third_of_the_way(sim, driver):
    id = driver.create(["a", "b", "c"])
    sim.inject("download", "cut")
    received = bytearray()
    with (
        pytest.raises(httpx.RemoteProtocolError),
        driver.http.stream("GET", f"{driver.batches}/{id}/results") as reply,
    ):
        for chunk in reply.iter_raw():
            received += chunk
    whole = driver.results(id).encode()
    assert received == whole[: len(whole) // 3]


def test_a_download_fault_strikes_geminis_inline_results(sim):
    driver = drive(sim, "gemini")
    id = driver.create(["t"])
    assert sim.billed
    sim.inject("download", "cut")
    with pytest.raises(httpx.RemoteProtocolError):
        driver.results(id)


def test_a_redirect_names_its_target(sim, driver):
    sim.inject("create", "redirect", to=f"{sim.url}/elsewhere")
    assert driver.send(["t"]).headers["location"] == f"{sim.url}/elsewhere"


def test_a_fault_can_last_until_cleared_and_spare_other_vendors(sim):
    sim.inject("create", 503, vendor="anthropic", times=None)
    assert [drive(sim, "anthropic").send(["t"]).status_code for _ in range(3)] == [503] * 3
    assert drive(sim, "openrouter").send(["t"]).is_success
    sim.clear_faults()
    assert drive(sim, "anthropic").send(["t"]).is_success
    assert [(call.vendor, call.operation) for call in sim.calls][-2:] == [
        ("openrouter", "create"),
        ("anthropic", "create"),
    ]


def test_a_misspelt_fault_is_an_error(sim):
    with pytest.raises(ValueError, match="Unknown operation"):
        sim.inject("creat", 500)
    with pytest.raises(ValueError, match="Unknown fault"):
        sim.inject("create", "hang-up")


def test_random_faults_follow_their_seed_and_strike_before_and_after():
    def outcomes():
        sim = Simulator()
        sim.random_faults(0.5, seed=1)
        driver, seen = drive(sim, "anthropic"), []
        for _ in range(60):
            try:
                seen.append(driver.send(["t"]).status_code)
            except httpx.RemoteProtocolError:
                seen.append("hangup")
        assert seen.count(200) < len(sim.batches()) < 60
        return seen

    assert outcomes() == outcomes()


@pytest.mark.parametrize(
    "framing", [b"content-length: 9999\r\n\r\n%b", b"transfer-encoding: chunked\r\n\r\nff\r\n%b\r\n"]
)
def test_a_request_that_is_cut_short_creates_nothing(served, framing):
    body = jsonl([{"requests": [{"custom_id": "a", "params": chat("t", max_tokens=1)}]}]).ljust(255)
    headers = "".join(f"{name}: {value}\r\n" for name, value in HEADERS.items())
    with socket.create_connection(("127.0.0.1", httpx.URL(served.url).port)) as connection:
        head = f"POST /anthropic/v1/messages/batches HTTP/1.1\r\nhost: x\r\n{headers}"
        connection.sendall(head.encode() + framing % body)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""
    assert not served.batches()


def test_a_chunked_upload_is_read_whole(driver):
    body = jsonl([{"requests": [{"custom_id": "a", "params": chat("t", max_tokens=9)}]}])
    id = driver.http.post(driver.batches, content=iter([body[:9], body[9:]])).json()["id"]
    assert "Answer to: t" in driver.results(id)


def test_concurrent_clients_are_each_billed_once(sim, driver):
    texts = [f"t{n}" for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda text: driver.results(driver.create([text])), texts))
    assert all(f'Answer to: {text}"' in result for text, result in zip(texts, results, strict=True))
    assert sim.billed == dict.fromkeys(texts, 1)


def test_settings_need_a_socket_unless_they_carry_the_transport(sim):
    assert sim.providers("openai", in_process=True)["openai"]["transport"] is sim.transport
    with pytest.raises(RuntimeError, match="serve"):
        sim.providers("openai")
    with sim:
        assert sim.providers("xai") == {"xai": {"base_url": f"{sim.url}/xai/v1", "api_key": "sim-key"}}


def test_the_command_prints_its_url_and_reports_the_bill():
    command = [sys.executable, "-m", "aibatch_celery.testing.simulator"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            with httpx.Client(base_url=process.stdout.readline().strip(), trust_env=False) as http:
                http.post("/ollama/v1/chat/completions", json=chat("t"))
                assert http.get("/_sim/billed").json() == {"t": 1}
        finally:
            process.terminate()
