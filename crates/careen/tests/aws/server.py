"""Serves one Auto Scaling group from moto on loopback, and writes the port to `port`.

Usage: server.py ZONE...

The group `workers` gets an instance in each zone given, from version 1 of its launch template, and
is at its maximum size. It launches `$Latest`, which is version 2.

This adds what moto lacks: LaunchInstances, failed activities, and each instance's own template
version. After each request the group is written to `group.json`. Files in the folder cause faults:

  no-capacity    launches fail
  old-template   new instances still have version 1
  denied         the action that it names is refused
  freeze-after   after that many more writes, the last gets no reply, and `frozen` appears
"""

import io
import json
import logging
import sys
import threading
from datetime import datetime, timezone
from pathlib import Path
from urllib.parse import parse_qsl

from moto.autoscaling import models
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.test import Client
from werkzeug.wrappers import Response

REGION = "us-east-1"
NO_CAPACITY = "We currently do not have sufficient capacity in the Availability Zone you requested"

moto = DomainDispatcherApplication(create_backend_app)
backend = models.autoscaling_backends[DEFAULT_ACCOUNT_ID][REGION]
one_at_a_time = threading.Lock()
versions = {}
instances_by_token = {}
failed_at = []
actions = []


def call(service, action, parameters):
    scope = f"Credential=test/20260101/{REGION}/{service}/aws4_request"
    headers = {"Authorization": f"AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=0"}
    reply = Client(moto).post("/", data={"Action": action, **parameters}, headers=headers)
    assert reply.status_code == 200, reply.text


def group():
    return backend.autoscaling_groups["workers"]


def launch(self, count, _tags=None, zone=None):
    if Path("no-capacity").exists():
        failed_at.append(datetime.now(timezone.utc))
        return
    for _ in range(count):
        used = [state.availability_zone for state in self.instance_states]
        emptiest = min(self.availability_zones, key=used.count)
        reservation = ec2_backends[DEFAULT_ACCOUNT_ID][REGION].run_instances(
            self.image_id, 1, None, [], instance_type="m5.large", placement=zone or emptiest,
            is_instance_type_default=False,
        )
        instance = reservation.instances[0]
        self.instance_states.append(models.InstanceState(instance, autoscaling_group=self))
        latest = self.ec2_launch_template.latest_version_number
        versions[instance.id] = 1 if Path("old-template").exists() else latest


def template_of(state):
    template = state.auto_scaling_group.launch_template
    return {**template, "Version": str(versions[state.instance_id])}


models.FakeAutoScalingGroup.replace_autoscaling_group_instances = launch
models.InstanceState.launch_template = property(template_of)


def result(action, xml):
    body = f"<{action}Response><{action}Result>{xml}</{action}Result></{action}Response>"
    return Response(body, content_type="text/xml")


def error(code, message, status=400):
    body = f"<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>"
    return Response(body, status, content_type="text/xml")


def launch_instances(request):
    token = request["ClientToken"]
    if request["AvailabilityZones.member.1"] not in group().availability_zones:
        return error("ValidationError", "The Availability Zone is not one of the group's")
    if token not in instances_by_token:
        if group().desired_capacity >= group().max_size:
            return error("ValidationError", "The request would exceed the group's maximum size")
        if Path("no-capacity").exists():
            why = f"<ErrorCode>InsufficientInstanceCapacity</ErrorCode><ErrorMessage>{NO_CAPACITY}</ErrorMessage>"
            return result("LaunchInstances", f"<Errors><member>{why}</member></Errors>")
        launch(group(), 1, zone=request["AvailabilityZones.member.1"])
        group().desired_capacity += 1
        instances_by_token[token] = group().instance_states[-1].instance_id
    ids = f"<InstanceIds><member>{instances_by_token[token]}</member></InstanceIds>"
    return result("LaunchInstances", f"<Instances><member>{ids}</member></Instances>")


def describe_activities():
    members = "".join(
        "<member><Description>Launching a new EC2 instance</Description><StatusCode>Failed</StatusCode>"
        f"<StatusMessage>{NO_CAPACITY}</StatusMessage><StartTime>{time:%Y-%m-%dT%H:%M:%SZ}</StartTime></member>"
        for time in reversed(failed_at)
    )
    return result("DescribeScalingActivities", f"<Activities>{members}</Activities>")


def answer(request, environ):
    action = request["Action"]
    if Path("denied").exists() and Path("denied").read_text() == action:
        return error("AccessDenied", f"User is not authorized to perform: autoscaling:{action}", 403)
    if len(actions) == 1:
        return error("Throttling", "Rate exceeded")
    if action == "LaunchInstances":
        return launch_instances(request)
    if action == "DescribeScalingActivities":
        return describe_activities()
    if action == "SetDesiredCapacity" and int(request["DesiredCapacity"]) > group().max_size:
        return error("ValidationError", "New SetDesiredCapacity value is above max value")
    if action == "SuspendProcesses" and request["ScalingProcesses.member.1"] != "AZRebalance":
        return error("ValidationError", "The scaling process is not valid")
    if action == "TerminateInstanceInAutoScalingGroup":
        if request.get("InstanceId") not in [state.instance_id for state in group().instance_states]:
            return error("ValidationError", "Instance Id not found - No managed instance found")
    return Response.from_app(moto, environ, buffered=True)


def publish():
    state = {
        "desired": group().desired_capacity,
        "maxSize": group().max_size,
        "suspended": [process["ProcessName"] for process in group().suspended_processes],
        "launched": len(versions),
        "actions": actions,
        "instances": [
            {"id": state.instance_id, "zone": state.availability_zone, "version": versions[state.instance_id]}
            for state in group().instance_states
        ],
    }
    Path("group.next").write_text(json.dumps(state))
    Path("group.next").replace("group.json")


def is_last_write():
    counter = Path("freeze-after")
    if not counter.exists():
        return False
    left = int(counter.read_text()) - 1
    counter.write_text(str(left))
    return left == 0


def application(environ, start_response):
    body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
    environ["wsgi.input"] = io.BytesIO(body)
    request = dict(parse_qsl(body.decode()))
    with one_at_a_time:
        response = answer(request, environ)
        actions.append(request["Action"])
        publish()
        is_write = response.status_code == 200 and not request["Action"].startswith("Describe")
        freezes = is_write and is_last_write()
    if freezes:
        Path("frozen").touch()
        threading.Event().wait()
    return response(environ, start_response)


def main(zones):
    template = {"LaunchTemplateName": "workers", "LaunchTemplateData.InstanceType": "m5.large"}
    call("ec2", "CreateLaunchTemplate", {**template, "LaunchTemplateData.ImageId": "ami-00000001"})
    call("autoscaling", "CreateAutoScalingGroup", {
        "AutoScalingGroupName": "workers",
        "MinSize": 0,
        "MaxSize": len(zones),
        "LaunchTemplate.LaunchTemplateName": "workers",
        "LaunchTemplate.Version": "$Latest",
        **{f"AvailabilityZones.member.{n}": zone for n, zone in enumerate(sorted(set(zones)), 1)},
    })
    for zone in zones:
        launch(group(), 1, zone=zone)
    group().desired_capacity = len(zones)
    call("ec2", "CreateLaunchTemplateVersion", {**template, "LaunchTemplateData.ImageId": "ami-00000002"})
    publish()

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    Path("port").write_text(str(server.port))
    print("listening", flush=True)
    server.serve_forever()


main(sys.argv[1:])
