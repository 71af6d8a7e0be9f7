"""PodSet written with kopf, the obvious way: count the indexed pods and make up the difference.

Run it with `kopf run --standalone --all-namespaces podset.py`. It finds its cluster through
KUBECONFIG, and listens on no port.
"""

import asyncio
import copy
from typing import Any

import kopf
from kubernetes import client, config

PODSETS = "podsets.trueup.dev"
SET_LABEL = "trueup.dev/podset"
SLEEPER = {"spec": {"containers": [{"name": "main", "image": "busybox", "command": ["sleep", "3600"]}]}}

# Both indexes are keyed by the uid of a PodSet.
Sets = kopf.Index[str, kopf.Body]
Members = kopf.Index[str, str]

one_at_a_time = asyncio.Lock()


@kopf.on.startup()
def connect(settings: kopf.OperatorSettings, memo: kopf.Memo, **_: Any) -> None:
    config.load_kube_config()  # type: ignore[no-untyped-call]
    memo.pods = client.CoreV1Api()
    settings.posting.enabled = False


@kopf.index(PODSETS)
def sets(body: kopf.Body, **_: Any) -> dict[str, kopf.Body]:
    return {body.meta["uid"]: body}


@kopf.index("v1", "pods", labels={SET_LABEL: kopf.PRESENT})
def members(body: kopf.Body, **_: Any) -> dict[str, str]:
    gone = "deletionTimestamp" in body.meta or body.status.get("phase") in ("Failed", "Succeeded")
    return {} if gone else dict.fromkeys(owners(body), body.meta["name"])


@kopf.on.event(PODSETS)
async def set_changed(body: kopf.Body, memo: kopf.Memo, **indexes: Any) -> None:
    await reconcile(body.meta["uid"], indexes["sets"], indexes["members"], memo.pods)


@kopf.on.event("v1", "pods", labels={SET_LABEL: kopf.PRESENT})
async def pod_changed(body: kopf.Body, memo: kopf.Memo, **indexes: Any) -> None:
    for uid in owners(body):
        await reconcile(uid, indexes["sets"], indexes["members"], memo.pods)


async def reconcile(uid: str, sets: Sets, members: Members, pods: client.CoreV1Api) -> None:
    async with one_at_a_time:
        podset = next(iter(sets.get(uid, [])), None)
        if podset is None or "deletionTimestamp" in podset["metadata"]:
            return
        namespace, wanted = podset["metadata"]["namespace"], podset["spec"].get("replicas", 1)
        names = sorted(members.get(uid, []))
        for _ in range(len(names), wanted):
            await asyncio.to_thread(pods.create_namespaced_pod, namespace, pod_for(podset))
        for name in names[wanted:]:
            await asyncio.to_thread(delete, pods, namespace, name)


def delete(pods: client.CoreV1Api, namespace: str, name: str) -> None:
    try:
        pods.delete_namespaced_pod(name, namespace)
    except client.ApiException as error:
        if error.status != 404:
            raise


def owners(body: kopf.Body) -> list[str]:
    return [owner["uid"] for owner in body.meta.get("ownerReferences", []) if owner.get("controller")]


def pod_for(podset: kopf.Body) -> Any:
    pod = copy.deepcopy(podset["spec"].get("template", SLEEPER))
    name = podset["metadata"]["name"]
    pod.setdefault("metadata", {})["generateName"] = f"{name}-"
    kopf.label(pod, {SET_LABEL: name})
    kopf.append_owner_reference(pod, podset)
    return pod
