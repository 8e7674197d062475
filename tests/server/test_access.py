"""Against a real API server's RBAC. The member cluster is that same server, so a name has the same rights in both."""

import base64
import json
import re
import secrets
from datetime import UTC, datetime, timedelta

import pytest
from starlette.requests import Request

from persist.errors import Unavailable
from persist.kube.client import connect
from persist.model.visibility import Grants
from persist.normalize.rights import AUDIT_RIGHT, SERVER_RIGHTS, rules_of
from persist.query.dimensions import DIMENSIONS
from persist.query.usage import UsageQuery
from persist.query.wire import TOKEN_CLUSTER_HEADER, NotSignedIn
from persist.server.access.authentication import SECRET_HEADER, ProxyAuthenticator, shared_identity
from persist.server.access.authorizer import open_rbac_authorizer
from persist.server.access.cache import SingleFlightCache
from persist.server.access.reviews import REVIEWS, Caller, Reviewer
from persist.server.executor import Outage
from persist.settings.core import KubeSettings
from persist.settings.server import AccessSettings
from tests.deploy.charts import render
from tests.jobctl.support import persist
from tests.server.test_remote import COVERED, EMPTY_PAGE, scripted
from tests.server.world import (
    FORMULA,
    LAB,
    LOG_MARK,
    MARK,
    OURS,
    ROUTES,
    THEIRS,
    World,
    failed_job,
    fields_of,
    least_query,
    our_changes,
    their_changes,
)
from tests.services import proxy
from tests.services.certificates import Authority
from tests.services.kube_api import reference
from tests.services.processes import Persist
from tests.services.waiting import eventually
from tests.support.history import at, heartbeat

MEMBER, NO_LOGS, EVERYWHERE, STRANGER, SERVER = (f"user-{number}" for number in range(1, 6))
PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
LOGS = {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}
EVENTS = {"apiGroups": [""], "resources": ["events"], "verbs": ["list"]}
TORCH = {"apiGroups": ["kubeflow.org"], "resources": ["pytorchjobs"], "verbs": ["list"]}
BATCH = {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["list"]}
(AUDIT,) = rules_of([AUDIT_RIGHT])
PUBLIC = {"me", "openapi.json"}
TOTALS = {"usage", "overview", "choices", "status", "capacity", "queues", "coverage"}
RESTORED = ["--restored-namespaces", "team-*"]  # the history here is older than the namespaces
PROBES = {
    "namespace": [THEIRS],
    "cluster": [LAB.cluster],
    "region": [LAB.region],
    "job": [f"{MARK}-job", f"{MARK}-bert-uid", f"{MARK}-abroad", "bert"],
    "other": [f"{MARK}-job", "sheet"],
    "pod": [f"{MARK}-job-master-0"],
    "name": [MARK],
    "grep": [MARK],
    "error": [MARK],
    "image": [MARK],
    "selector": [f"project={MARK}"],
    "node": [f"{MARK}-node", "shared-node"],
    "user": [f"{MARK}-user"],
    "by": [*DIMENSIONS, "label:project"],
}


@pytest.fixture(scope="module")
def rbac(cluster):
    for namespace in (OURS, THEIRS):
        if not cluster.api.exists(reference("v1", "Namespace", namespace)):
            cluster.api.create(reference("v1", "Namespace", namespace))
    users = (MEMBER, NO_LOGS, EVERYWHERE, STRANGER, SERVER)
    for user in users:
        cluster.revoke(user)
    cluster.grant(SERVER, rules_of(SERVER_RIGHTS))
    cluster.grant(MEMBER, [PODS, LOGS, EVENTS, TORCH, BATCH, AUDIT], OURS)
    cluster.grant(NO_LOGS, [PODS], OURS)
    cluster.grant(EVERYWHERE, [PODS])
    cluster.grant(EVERYWHERE, [LOGS], OURS)
    yield cluster
    for user in users:
        cluster.revoke(user)


@pytest.fixture(scope="module")
def guarded(world, rbac):
    flags = ["--auth", "token", "--cluster", "prod", "--members", f"{LAB.cluster}=test", *RESTORED]
    flags += ["--usage-viewers", f"user:system:serviceaccount:{OURS}:finance,group:{STRANGER}"]
    with world.served(*flags, "--kubeconfig", rbac.kubeconfig(SERVER)) as client:
        yield client


@pytest.fixture(scope="module")
def ask(guarded, rbac):
    return lambda user, route, /, **query: guarded.get(route, params=query, headers=bearer(rbac.token(user)))


@pytest.fixture(scope="module")
def viewer(rbac):
    """The headers of a usage viewer who has no right in the cluster."""
    path = f"/api/v1/namespaces/{OURS}/serviceaccounts"
    rbac.api.request("POST", path, json={"metadata": {"name": "finance"}})
    yield bearer(rbac.api.request("POST", f"{path}/finance/token", json={"spec": {}})["status"]["token"])
    rbac.api.request("DELETE", f"{path}/finance")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def request_with(headers, client="127.0.0.1"):
    pairs = headers.items() if isinstance(headers, dict) else headers
    raw = [(name.lower().encode(), value.encode()) for name, value in pairs]
    return Request({"type": "http", "headers": raw, "client": (client, 1)})


def queries_for(route):
    least = {} if route == "capacity" else least_query(route)  # where it ends an open window must tell nothing either
    yield least
    for name in PROBES.keys() & fields_of(route):
        yield from (least | {name: value} for value in PROBES[name])


def timeless(response):
    text = re.sub(r'"checked_at":"[^"]*"|is [\w ]+ behind|current \w+ ago', "", response.text)
    text = re.sub(r'"(recordedtime|sequence)":"[^"]*"|"next_cursor":"\d{12}-\w+"', "", text)  # of the one feed

    def unless_now(until):  # where `capacity` ends its window while a collector is silent
        return "" if abs(datetime.now(UTC) - datetime.fromisoformat(until[1])) < timedelta(minutes=10) else until[0]

    return response.status_code, re.sub(r'"until":"([0-9T:.-]+Z)"', unless_now, text)


@pytest.fixture(scope="module")
def alone(tmp_path_factory, rbac):
    """A server over a history in which the other team and the other cluster never existed."""
    world = World(tmp_path_factory.mktemp("alone")).write(our_changes())
    with world.served(
        "--auth", "token", "--cluster", "prod", "--kubeconfig", rbac.kubeconfig(SERVER), *RESTORED
    ) as client:
        client.headers.update(bearer(rbac.token(MEMBER)))
        yield client


@pytest.mark.parametrize("route", ROUTES)
def test_a_user_of_one_namespace_is_answered_as_if_no_other_existed(ask, alone, route):
    assert ask(MEMBER, route, **least_query(route)).status_code == 200
    for query in queries_for(route):
        response = ask(MEMBER, route, **query)
        assert timeless(response) == timeless(alone.get(route, params=query)), query
        assert MARK in str(query) or MARK not in response.text + str(response.headers)


@pytest.mark.parametrize("route", sorted(set(ROUTES) - PUBLIC))
def test_the_marks_do_show_to_those_who_may_see_them(api, route):
    answers = [api.get(route, params=query) for query in queries_for(route)]
    shown = [each.text for each in answers if each.is_success]
    assert any(MARK in text for text in shown) or (route in ("versions", "utilization") and len(shown) > 4)


def test_totals_are_those_of_what_the_caller_may_see(ask, api):
    def hours(response):
        return response.json()["total"]["gpu_hours"]

    assert hours(ask(MEMBER, "usage")) == hours(api.get("usage", params={"cluster": "prod", "namespace": OURS})) > 0
    assert hours(ask(EVERYWHERE, "usage")) == hours(api.get("usage?cluster=prod")) > hours(ask(MEMBER, "usage"))
    assert hours(ask(STRANGER, "usage")) == 0
    assert ask(STRANGER, "jobs").json()["items"] == []


@pytest.mark.parametrize("route", ROUTES)
def test_a_usage_viewer_learns_nothing_of_any_job_or_pod(ask, guarded, viewer, route):
    details = [
        "bert",
        "sheet",
        "tied-",
        "-uid",
        "-master-",
        f"{MARK}-job",
        f"{MARK}-abroad",
        f"{MARK}:1",
    ]
    details += [f'"{FORMULA}"', '"username":"', LOG_MARK, f"Reason{MARK}", f"about {MARK}"]
    for query in queries_for(route):
        answer = guarded.get(route, params=query, headers=viewer)
        assert answer.status_code < 500, query
        assert [it for it in details if it in answer.text and it not in str(query)] == [], query
        if route.partition(".")[0] not in TOTALS:
            stranger = ask(STRANGER, route, **query)
            assert route == "me" or timeless(answer) == timeless(stranger), query


def test_a_usage_viewer_sees_every_total_but_none_that_tells_of_single_jobs(api, guarded, viewer):
    def view(route, **query):
        return guarded.get(route, params=query, headers=viewer)

    for by in set(DIMENSIONS) - {"holder"}:
        assert view("usage", by=by).json()["rows"] == api.get("usage", params={"by": by}).json()["rows"], by
    for route in TOTALS - {"status"}:
        query = {"until": at(days=31)} if "until" in fields_of(route) else {}
        assert timeless(view(route, **query)) == timeless(api.get(route, params=query)), route
    assert view("status").json()["clusters"] == api.get("status").json()["clusters"]
    by_label = {"selector": f"project={MARK}"}
    for route, query in [
        *(("usage", {"by": it}) for it in ("holder", "label:project")),
        ("usage", by_label),
        ("overview", by_label),
    ]:
        refused = view(route, **query)
        assert (refused.status_code, "list pods" in refused.text) == (403, True), query
    from_member = viewer | {TOKEN_CLUSTER_HEADER: LAB.cluster}
    assert guarded.get("usage", headers=from_member).json()["total"]["gpu_hours"] == 0


def test_a_usage_viewer_in_a_team_sees_that_teams_holders_and_is_told_so(world):
    visibility = {"pods": Grants(namespaces={("prod", OURS): at(-600)}), "totals": Grants(frozenset({"prod"}))}
    with world.service(visibility) as service:
        whole, by_holder = (service.run(UsageQuery(by=(it,))) for it in ("namespace", "holder"))
    assert [{row.key["namespace"] for row in it.rows} for it in (whole, by_holder)] == [{OURS, THEIRS}, {OURS}]
    assert "Other namespaces are left out" in str(by_holder.warnings)


def test_usage_viewers_are_users_or_groups():
    viewers = AccessSettings(auth="token", usage_viewers="oidc:ann,group:finance,user:bo").is_usage_viewer
    assert all(viewers(*it) for it in [("oidc:ann", []), ("x", ["oidc:ann"]), ("x", ["finance"]), ("bo", [])])
    assert not any(viewers(*it) for it in [("ann", []), ("finance", []), ("group:finance", []), ("x", ["bo"])])
    with pytest.raises(ValueError, match="--auth token"):
        AccessSettings(usage_viewers="ann")


def test_without_the_right_to_logs_no_route_gives_a_log_or_an_excerpt(ask):
    assert LOG_MARK in ask(MEMBER, "logs", job="bert").text
    assert LOG_MARK in ask(MEMBER, "story", job="bert").text
    assert ask(NO_LOGS, "logs", job="bert").status_code == 403
    for route in ROUTES:
        assert LOG_MARK not in ask(NO_LOGS, route, **least_query(route)).text, route


def test_with_the_right_to_pods_alone_no_route_gives_a_manifest_an_event_or_an_audited_request(ask):
    marks = ['"note"', "Reasonours", '"username"']
    said = {
        user: "".join(
            ask(user, route, **query).text
            for route in set(ROUTES) - PUBLIC
            for query in (least_query(route), {"job": "bert"})
        )
        for user in (MEMBER, NO_LOGS)
    }
    assert [(mark in said[MEMBER], mark in said[NO_LOGS]) for mark in marks] == [(True, False)] * 3
    rights = {"events": "list events", "audit": "list auditevents.kube-persist.io"}
    for route, right in (
        rights | dict.fromkeys(("manifest", "versions", "diff", "parameters"), "PyTorchJob.kubeflow.org")
    ).items():
        for query in (least_query(route), {"job": "bert"}):
            refused = ask(NO_LOGS, route, **query)
            assert (refused.status_code, right in refused.text) == (403, True), route
    assert "list events" in str(ask(NO_LOGS, "story", job="bert").json()["warnings"])
    assert [len(ask(user, "jobs", grep="train").json()["items"]) for user in (MEMBER, NO_LOGS)] == [2, 0]
    assert ask(NO_LOGS, "jobs", grep="bert").json()["items"]


async def test_a_kind_is_asked_for_by_the_plural_that_its_cluster_serves(rbac):
    rbac.install_crd("example.org", "v1", "Study", "studies")
    namespace = rbac.new_namespace()
    rbac.grant(STRANGER, [PODS, {"apiGroups": ["example.org"], "resources": ["studies"], "verbs": ["list"]}], namespace)
    async with connect(KubeSettings(kubeconfig=str(rbac.kubeconfig(SERVER)))) as client:
        kinds = {namespace: [("example.org", "Study"), ("batch", "Job")]}
        visibility = await Reviewer("prod", client).visibility(Caller(STRANGER), "prod", kinds)
    assert {resource for resource, grants in visibility.items() if grants.namespaces} == {"pods", "Study.example.org"}


def test_a_recreated_namespaces_user_reads_nothing_of_the_old_one(rbac, tmp_path):
    def create():
        created = rbac.api.create(namespace)["metadata"]["creationTimestamp"]
        return (datetime.fromisoformat(created) - at()) / timedelta(minutes=1)

    name = f"reused-{secrets.token_hex(4)}"
    namespace = reference("v1", "Namespace", name)
    old = failed_job(f"{MARK}-job", name, MARK, 8, start=create() - 100)
    rbac.api.delete(namespace)
    finalize = namespace | {"spec": {"finalizers": []}}  # its controller would take five seconds
    rbac.api.request("PUT", f"/api/v1/namespaces/{name}/finalize", json=finalize)
    eventually(lambda: not rbac.api.exists(namespace))
    new = failed_job("bert", name, "ours", 2, start=create())
    rbac.grant(STRANGER, [PODS, LOGS, EVENTS, TORCH, AUDIT], name)
    rbac.grant(EVERYWHERE, [LOGS, EVENTS, TORCH, AUDIT], name)

    flags = "--auth", "token", "--cluster", "prod", "--kubeconfig", rbac.kubeconfig(SERVER)
    with World(tmp_path).write([*old, *new]).served(*flags) as client:

        def ask(user, route, query):
            return client.get(route, params=query, headers=bearer(rbac.token(user)))

        for route in ROUTES:
            assert ask(STRANGER, route, least_query(route)).status_code == 200, route
            for query in queries_for(route):
                assert MARK in str(query) or MARK not in ask(STRANGER, route, query).text, (route, query)
        for route in ("logs", "manifest", "events", "audit"):
            codes = [ask(user, route, {"job": f"{MARK}-job"}).status_code for user in (STRANGER, EVERYWHERE, "admin")]
            assert codes == [404, 403, 200], route
        hours = [ask(user, "usage", {}).json()["total"]["gpu_hours"] for user in (STRANGER, EVERYWHERE)]
        assert hours[1] == pytest.approx(5 * hours[0]) and hours[0] > 0


def test_the_right_to_logs_is_judged_by_namespace_for_a_cluster_wide_reader_too(ask):
    assert [ask(EVERYWHERE, "logs", job="bert", namespace=each).status_code for each in (OURS, THEIRS)] == [200, 403]


@pytest.mark.parametrize(
    "headers", [{}, bearer("wrong"), {"Authorization": "Basic d3Jvbmc="}, {"X-Forwarded-User": "admin"}], ids=str
)
def test_no_route_answers_without_a_valid_token(guarded, headers):
    for route in set(ROUTES) - PUBLIC:
        response = guarded.get(route, params=least_query(route), headers=headers)
        assert (response.status_code, response.headers["www-authenticate"][:6]) == (401, "Bearer"), route


def test_me_tells_the_mode_and_the_user(guarded, ask):
    assert guarded.get("me").json() == {"auth": "token", "user": None, "groups": []}
    assert ask(MEMBER, "me").json() == {"auth": "token", "user": MEMBER, "groups": ["system:authenticated"]}
    assert guarded.get("me", headers=bearer("wrong")).status_code == 401


def test_a_command_signs_in_with_the_kubeconfigs_credential_plugin(guarded, rbac, tmp_path):
    status = {"token": rbac.token(MEMBER)}
    version = {"apiVersion": "client.authentication.k8s.io/v1"}
    (tmp_path / "credential").write_text(json.dumps(version | {"kind": "ExecCredential", "status": status}))
    config = json.loads(rbac.kubeconfig(MEMBER).read_text())
    config["users"][0]["user"] = {"exec": version | {"command": "cat", "args": [str(tmp_path / "credential")]}}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    environment = {"PERSIST_SERVER": guarded.server.url, "KUBECONFIG": str(tmp_path / "kubeconfig")}
    environment["PERSIST_SERVER_CONTEXTS"] = f"{guarded.server.url}=test"
    with Persist("jobs", "-A", "-o", "json", environment=environment, listen=False) as command:
        assert command.wait() == 0, command.output
        assert {row["namespace"] for row in json.loads(command.output)} == {OURS}


def jobs_through(url, kubeconfig, *flags):
    return persist("jobs", "-A", "--server", url, "--kubeconfig", kubeconfig, *flags)


def test_a_token_goes_only_to_a_server_of_its_cluster_or_one_that_is_bound_to_its_context(guarded, rbac, tmp_path):
    challenge = (401, {"WWW-Authenticate": guarded.get("jobs").headers["www-authenticate"]}, b"")
    config = json.loads(rbac.kubeconfig(MEMBER).read_text())
    other_ca = str(Authority(tmp_path).certificate)
    config["clusters"].append({"name": "other", "cluster": {"server": rbac.url, "certificate-authority": other_ca}})
    config["users"].append({"name": "other", "user": {"token": "of-the-other-cluster"}})
    config["contexts"].append({"name": "other", "context": {"cluster": "other", "user": "other"}})
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config | {"current-context": "other"}))

    with scripted(challenge, challenge, challenge, EMPTY_PAGE, COVERED) as (url, received):
        assert f"--server-contexts {url}=other" in jobs_through(url, kubeconfig).error
        assert "was not sent" in jobs_through(url, kubeconfig, "--server-contexts", "http://localhost:1=other").error
        jobs_through(url, kubeconfig, "--server-contexts", f"{url}/=other", "-o", "json").ok()
    assert received == [None, None, None, *["Bearer of-the-other-cluster"] * 2]
    url = guarded.server.url
    assert "was not sent" in jobs_through(url, rbac.kubeconfig(MEMBER)).error  # anyone can listen on this machine
    assert OURS in jobs_through(url, kubeconfig, "--server-contexts", f"{url}=test").ok().out

    config["users"][0]["user"]["as"] = "intern"
    kubeconfig.write_text(json.dumps(config))
    assert "impersonates someone" in jobs_through(url, kubeconfig).error


def test_a_server_on_another_machine_gets_a_token_only_if_the_cluster_vouches_for_it(guarded, rbac):
    challenge = (401, {"WWW-Authenticate": guarded.get("jobs").headers["www-authenticate"]}, b"")
    identity, kubeconfig = rbac.authority.server("ingress"), rbac.kubeconfig(STRANGER)
    with scripted(challenge, challenge, EMPTY_PAGE, COVERED, identity=identity) as (url, received):
        arguments = f"{url}/history", kubeconfig, "--server-ca-file", rbac.authority.certificate, "-o", "json"
        assert "was not sent" in jobs_through(*arguments).error
        ingress = {"enabled": True, "host": url.removeprefix("https://"), "tlsSecret": "tls"}
        for it in render({"ingress": ingress, "settings": {"path-prefix": "/history/"}}):
            if it["metadata"].get("namespace") == "kube-public":
                published = rbac.api.create(it)
        config_map = f"/api/v1/namespaces/kube-public/configmaps/{published['metadata']['name']}"
        eventually(lambda: rbac.api_as(STRANGER).http.get(config_map).is_success)
        jobs_through(*arguments).ok()
    assert received == [None, None, *[f"Bearer {rbac.token(STRANGER)}"] * 2]


def authorizer_for(rbac, members_port=None, own=SERVER, **settings):
    async def namespaces():
        return {name: {OURS: [("batch", "Job")], THEIRS: []} for name in ("prod", "lab", "unmapped")}

    async def clusters():
        return []

    members = str(rbac.kubeconfig(SERVER, port=members_port))
    access = AccessSettings(**{"auth": "token"} | settings, members=["lab=test"], members_kubeconfig=members)
    return open_rbac_authorizer(
        access, KubeSettings(kubeconfig=str(rbac.kubeconfig(own))), "prod", namespaces, clusters, collects=False
    )


async def clusters_seen(authorizer, headers):
    history = (await authorizer.authorize(request_with(headers))).visibility["pods"]
    return {*history.clusters, *(cluster for cluster, _ in history.namespaces)}


def reviews(cluster, kind):
    return next(iter(REVIEWS.labels(cluster, kind, "answered").collect())).samples[0].value


async def test_a_name_counts_in_a_member_only_if_it_is_shared_and_the_token_stays_at_home(rbac):
    before = reviews("lab", "TokenReview")
    async with authorizer_for(rbac, shared_names=[MEMBER]) as authorizer:
        assert await clusters_seen(authorizer, bearer(rbac.token(MEMBER))) == {"prod", "lab"}
        assert await clusters_seen(authorizer, bearer(rbac.token(NO_LOGS))) == {"prod"}
        with pytest.raises(NotSignedIn):
            await authorizer.authorize(request_with(bearer("wrong")))
    assert reviews("lab", "TokenReview") == before


async def test_a_members_token_goes_to_that_member_and_counts_only_there(rbac):
    before = reviews("prod", "TokenReview")
    async with authorizer_for(rbac, shared_names=["*"]) as authorizer:
        assert await clusters_seen(authorizer, bearer(rbac.token(MEMBER)) | {TOKEN_CLUSTER_HEADER: "lab"}) == {"lab"}
        with pytest.raises(NotSignedIn):
            await authorizer.authorize(request_with(bearer(rbac.token(MEMBER)) | {TOKEN_CLUSTER_HEADER: "unmapped"}))
    assert reviews("prod", "TokenReview") == before


def test_kubernetes_own_names_are_never_shared():
    assert shared_identity(Caller("system:serviceaccount:ml:default"), ["*"]) is None
    caller = Caller("oidc:user-1", ("system:masters", "oidc:ml", "admins"), "uid", (("scope", ("all",)),), "prod")
    assert shared_identity(caller, ["oidc:*", "system:*"]) == Caller("oidc:user-1", ("oidc:ml", "system:authenticated"))


async def test_a_member_that_cannot_be_asked_is_hidden_and_that_is_said(rbac):
    with proxy.Proxy(rbac.apiserver.port) as line:
        line.stop()
        async with authorizer_for(rbac, line.port, shared_names=["*"]) as authorizer:
            authorization = await authorizer.authorize(request_with(bearer(rbac.token(MEMBER))))
    places = {(grants.clusters, *grants.namespaces) for grants in authorization.visibility.values()}
    assert places == {(frozenset(), ("prod", OURS))}
    assert "lab" in authorization.warning


async def test_a_member_that_hangs_is_waited_for_once(rbac, monkeypatch):
    with proxy.Proxy(rbac.apiserver.port) as line:
        line.blackhole()
        async with connect(KubeSettings(kubeconfig=str(rbac.kubeconfig(SERVER, port=line.port)))) as client:
            reviewer = Reviewer("lab", client)
            for patience in (0.1, 600):
                monkeypatch.setattr("persist.server.access.reviews.REVIEW_SECONDS", patience)
                with pytest.raises(Unavailable, match="did not answer within"):
                    await reviewer.visibility(Caller(MEMBER), "lab", {OURS: []})


async def test_a_server_that_may_not_review_tokens_admits_nobody(rbac):
    async with authorizer_for(rbac, own=STRANGER) as authorizer:
        with pytest.raises(Outage):
            await authorizer.authorize(request_with(bearer(rbac.token("admin"))))


async def test_a_cluster_wide_reader_costs_one_review_for_each_resource_and_then_none(rbac):
    before = reviews("prod", "SubjectAccessReview")
    async with authorizer_for(rbac) as authorizer:
        for _ in range(3):
            assert await clusters_seen(authorizer, bearer(rbac.token("admin"))) == {"prod"}
    assert reviews("prod", "SubjectAccessReview") == before + len(["pods", "logs", "events", "audit", "jobs"])


async def test_a_verdict_is_forgotten_in_time_and_when_there_are_too_many():
    now, asked = 0, []
    cache = SingleFlightCache(20, 2, lambda: now)

    async def get(key):
        async def find():
            asked.append(key)

        await cache.get(key, find)

    for key in "aabca":
        await get(key)
    now = 21
    await get("a")
    assert "".join(asked) == "abcaa"


def test_a_proxys_word_is_believed_only_with_its_secret_and_its_groups_are_authorized(world, rbac):
    secret, group = secrets.token_hex(16), f"group-{secrets.token_hex(4)}"
    rbac.api.create(reference("rbac.authorization.k8s.io/v1", "Role", group, OURS) | {"rules": [PODS]})
    binding = {"roleRef": {"kind": "Role", "name": group}, "subjects": [{"kind": "Group", "name": group}]}
    rbac.api.create(reference("rbac.authorization.k8s.io/v1", "RoleBinding", group, OURS) | binding)
    flags = ["--auth", "proxy", "--proxy-secret", secret, "--proxy-groups-header", "Groups", "--cluster", "prod"]
    with world.served(*flags, "--kubeconfig", rbac.kubeconfig(SERVER), *RESTORED) as client:

        def jobs(groups, sent=secret):
            user = f"user-{secrets.token_hex(4)}"
            return client.get("jobs", headers={"X-Forwarded-User": user, "Groups": groups, SECRET_HEADER: sent})

        rows = eventually(lambda: jobs(f"other, {group}").json()["items"])
        assert {(row["cluster"], row["namespace"]) for row in rows} == {("prod", OURS)}
        assert jobs("system:masters").json()["items"] == []
        assert [jobs(group, sent).status_code for sent in ("", secret[:-1])] == [401, 401]
        assert client.get("jobs", headers=bearer(rbac.token("admin"))).status_code == 401


async def test_a_proxys_headers_are_believed_only_from_its_addresses():
    identity = ProxyAuthenticator(
        AccessSettings(auth="proxy", proxy_addresses=["10.0.3.0/28"], proxy_name_prefix="oidc:")
    )
    headers = [("X-Forwarded-User", "usér"), ("X-Forwarded-Groups", "admins"), ("X-Forwarded-For", "10.0.3.7")]
    assert await identity.authenticate(request_with(headers, "10.0.3.7")) == Caller(
        "oidc:usér", ("system:authenticated",)
    )
    for spoofed in (request_with(headers, "10.0.4.7"), request_with([*headers, headers[0]], "10.0.3.7")):
        with pytest.raises(NotSignedIn):
            await identity.authenticate(spoofed)


async def test_a_proxy_may_send_its_secret_as_a_basic_password():
    secret = secrets.token_hex(16)
    identity = ProxyAuthenticator(AccessSettings(auth="proxy", proxy_secret=secret))

    def basic(login):
        return f"Basic {base64.b64encode(login.encode()).decode()}"

    def sent(authorization):
        return identity.authenticate(request_with({"X-Forwarded-User": "user-1", "Authorization": authorization}))

    assert (await sent(basic(f"urn:user-1:{secret}"))).user == "user-1"
    for wrong in (basic(f"user-1:x{secret}"), basic(f"{secret}:"), basic(""), "Basic é", "Basic a", f"Bearer {secret}"):
        with pytest.raises(NotSignedIn):
            await sent(wrong)


async def test_a_proxy_cannot_name_a_service_account():
    identity = ProxyAuthenticator(AccessSettings(auth="proxy", proxy_addresses=["127.0.0.1"]))
    with pytest.raises(NotSignedIn):
        await identity.authenticate(request_with({"X-Forwarded-User": "system:serviceaccount:ml:default"}))


@pytest.mark.parametrize(
    "settings",
    [
        {"auth": "proxy"},
        {"auth": "proxy", "proxy_addresses": "0.0.0.0/0"},
        {"auth": "proxy", "proxy_secret": "short"},
        {"proxy_addresses": "10.0.3.7"},
        {"members": "lab"},
        {"auth": "token", "members": "lab=a,lab=b"},
    ],
    ids=str,
)
def test_settings_that_would_protect_less_than_they_seem_to_are_refused(settings):
    with pytest.raises(ValueError, match="--|anyone|16|one context"):  # noqa: RUF043
        AccessSettings(**settings)


def test_hidden_clusters_are_named_until_they_are_under_an_rbac_that_can_be_asked(rbac, tmp_path):
    uid = rbac.api.get(reference("v1", "Namespace", "kube-system"))["metadata"]["uid"]
    world = World(tmp_path).write([*our_changes(), *their_changes(), heartbeat(at(700), cluster_uid=uid)])
    flags = "--auth", "token", "--kubeconfig", rbac.kubeconfig(SERVER)  # whose context is not called `prod`
    hidden = f"The history of {LAB.cluster} is hidden from everyone"

    def doctor():
        checks = persist("doctor", "--role", "serve", "--data-dir", tmp_path, *flags, "-o", "json").json
        return next(check for check in checks if check["what"] == "show every cluster")

    def get(client, user, route, **query):
        return client.get(route, params=query, headers=bearer(rbac.token(user)))

    with world.served(*flags) as client:
        jobs = get(client, "admin", "jobs")
        assert "bert" in jobs.text and "abroad" not in jobs.text and hidden in jobs.headers["Persist-Warning"]
        assert hidden in str(get(client, "admin", "status").json()["problems"])
        assert hidden in str(get(client, "admin", "usage").json()["warnings"])
        for route in ("jobs", "status", "usage"):
            response = get(client, MEMBER, route)
            assert MARK not in response.text + str(response.headers)
    assert doctor()["result"] == "failed" and hidden in doctor()["problem"]

    persist("cluster", "retire", LAB.cluster, "--access-from", "prod", "--data-dir", tmp_path).ok()

    with world.served(*flags) as client:
        seen = {user: get(client, user, "jobs", cluster=LAB.cluster) for user in ("admin", MEMBER, STRANGER)}
    assert ["abroad" in it.text for it in seen.values()] == [True, True, False]
    assert "Persist-Warning" not in seen["admin"].headers and doctor()["result"] == "ok"
