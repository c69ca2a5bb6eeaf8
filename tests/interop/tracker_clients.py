"""Reads runs back with each tool's own client. Runs in the trackers' environment, where it answers each line of JSON,
[function, argument...], with a line of JSON. A series is a list of [step, value]."""

import io
import json
import multiprocessing
import sys
import time
import traceback

import aim
import mlflow
import numpy
from aim.sdk.index_manager import RepoIndexManager
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext
from tensorboard.data import provider, server_ingester
from tensorboard.plugins import base_plugin
from tensorboard.plugins.hparams import api_pb2, backend_context, get_experiment, list_session_groups
from tensorboard.plugins.hparams import metadata as hparams
from tensorboard.util import grpc_util, tensor_util


def mlflow_create_workspace(uri, name):
    mlflow.MlflowClient(uri).create_workspace(name)


def mlflow_runs(uri, experiment, workspace=None):
    mlflow.set_workspace(workspace)
    client = mlflow.MlflowClient(uri)
    runs = []
    found = client.get_experiment_by_name(experiment)
    for run in client.search_runs([found.experiment_id]) if found else []:
        series = {}
        for key in run.data.metrics:
            history = sorted(client.get_metric_history(run.info.run_id, key), key=lambda m: (m.step, m.timestamp))
            series[key] = [[point.step, point.value] for point in history]
        info = {"id": run.info.run_id, "name": run.info.run_name, "status": run.info.status, "end": run.info.end_time}
        runs.append(info | {"params": run.data.params, "tags": run.data.tags, "series": series})
    return runs


def mlflow_create_run(uri, experiment):
    client = mlflow.MlflowClient(uri)
    run_id = client.create_run(client.create_experiment(experiment), run_name="made in Python").info.run_id
    client.log_param(run_id, "max_steps", "1")
    client.log_metric(run_id, "earlier", 7, step=0)
    client.set_terminated(run_id)
    return run_id


def aim_runs(folder, experiment):
    repo = aim.Repo(folder)
    # `aim up` would do this.
    indexer = RepoIndexManager.get_index_manager(repo)
    for run_hash in repo.list_all_runs():
        indexer.index(run_hash)
    runs = []
    for run in aim.Repo(folder).iter_runs():
        if run.experiment != experiment:
            continue
        series, last = {}, {}
        for metric in run.metrics():
            name = metric.name + "".join(f" {key}={value}" for key, value in metric.context.to_dict().items())
            steps, (values, *_) = metric.data.items_list()
            series[name] = sorted([step, value] for step, value in zip(steps, values, strict=True))
            last[name] = run.meta_run_tree["traces", metric.context.idx, metric.name]
        info = {"id": run.hash, "name": run.name, "active": run.active, "params": run[...]}
        runs.append(info | {"series": series, "summaries": last})
    return runs


def aim_create_run(uri, experiment):
    run = aim.Run(repo=uri, experiment=experiment, system_tracking_interval=None, capture_terminal_logs=False)
    run.name = "made in Python"
    run["theirs"] = 1
    run.track(100.0, "loss", step=0)
    run.close()
    return run.hash


def tensorboard_python(folder):
    loader = plugin_event_multiplexer.EventMultiplexer(size_guidance={"tensors": 0})
    loader.AddRunsFromDirectory(folder).Reload()
    found = {"series": {}, "texts": {}, "params": {}}
    for run, tags in loader.Runs().items():
        for tag in tags["tensors"]:
            plugin = loader.SummaryMetadata(run, tag).plugin_data
            if tag == hparams.SESSION_START_INFO_TAG:
                session = hparams.parse_session_start_info_plugin_data(plugin.content)
                found["params"] = {name: getattr(v, v.WhichOneof("kind")) for name, v in session.hparams.items()}
            if plugin.plugin_name not in ("text", "scalars"):
                continue
            points = [[e.step, tensor_util.make_ndarray(e.tensor_proto).item()] for e in loader.Tensors(run, tag)]
            if plugin.plugin_name == "text":
                found["texts"][tag] = points[-1][1].decode().strip()
            else:
                found["series"][tag] = points
    return found


def tensorboard_media(folder):
    """For each tag and step, a histogram's rows of [left, right, count] or an image's pixels."""
    loader = plugin_event_multiplexer.EventMultiplexer(size_guidance={"tensors": 0})
    loader.AddRunsFromDirectory(folder).Reload()
    read = {
        "histograms": lambda rows: rows.tolist(),
        "images": lambda parts: numpy.asarray(Image.open(io.BytesIO(parts[2]))).tolist(),
    }
    return {
        tag: [[e.step, read[plugin](tensor_util.make_ndarray(e.tensor_proto))] for e in loader.Tensors(run, tag)]
        for plugin in read
        for run, tags in loader.PluginRunToTagToContent(plugin).items()
        for tag in tags
    }


def tensorboard_hparams(folder):
    """The rows of the HParams page, from the code that serves it."""
    loader = plugin_event_multiplexer.EventMultiplexer()
    loader.AddRunsFromDirectory(folder).Reload()
    data = data_provider.MultiplexerDataProvider(loader, folder)
    context = backend_context.Context(base_plugin.TBContext(data_provider=data))
    columns = get_experiment.Handler(RequestContext(), context, "", api_pb2.GetExperimentRequest()).run()
    request = api_pb2.ListSessionGroupsRequest(allowed_statuses=api_pb2.Status.values(), slice_size=100)
    groups = list_session_groups.Handler(RequestContext(), context, "", request).run().session_groups
    return [
        {
            "status": api_pb2.Status.Name(group.sessions[0].status),
            "metrics": {value.name.tag: value.value for value in group.metric_values},
            "columns": {info.name: api_pb2.DataType.Name(info.type) for info in columns.hparam_infos},
        }
        for group in groups
    ]


def tensorboard_rust(folder, count):
    """What `tensorboard --load_fast` shows, once it has `count` points or has had ten seconds."""
    binary = server_ingester.get_server_binary()
    ingester = server_ingester.SubprocessServerDataIngester(
        binary, folder, reload_interval=0, channel_creds_type=grpc_util.ChannelCredsType.LOCAL
    )
    ingester.start()
    for _ in range(50):
        time.sleep(0.2)
        runs = ingester.data_provider.read_scalars(
            RequestContext(),
            experiment_id="",
            plugin_name="scalars",
            downsample=100_000,
            run_tag_filter=provider.RunTagFilter(),
        )
        series = {tag: [[p.step, p.value] for p in points] for tags in runs.values() for tag, points in tags.items()}
        if sum(map(len, series.values())) >= count:
            break
    return series


def prometheus(text):
    return [[s.name, s.labels, s.value] for family in text_string_to_metric_families(text) for s in family.samples]


def answer(function, *arguments):
    out, sys.stdout = sys.stdout, sys.stderr
    try:
        reply = {"value": globals()[function](*arguments)}
    except Exception:
        reply = {"error": traceback.format_exc()}
    print(json.dumps(reply), file=out, flush=True)


if __name__ == "__main__":
    # A process for each question: the imports are paid once, and no client keeps a cache.
    for line in sys.stdin:
        process = multiprocessing.get_context("fork").Process(target=answer, args=json.loads(line))
        process.start()
        process.join()
        if process.exitcode != 0:
            print(json.dumps({"error": f"the client died with {process.exitcode}"}), flush=True)
