"""What scripts/first-contact replaces in its archive, and what it must leave alone."""
import json
import os
import unittest
from pathlib import Path
from unittest import mock

from dev.contact.redact import Redactor


def redactor(host="node7.corp.example", **variables):
    with mock.patch.dict(os.environ, variables, clear=True), \
            mock.patch("socket.gethostname", return_value=host):
        return Redactor({"BUILD": Path("/srv/my project/build")})


class Redact(unittest.TestCase):
    def test_names_and_addresses_are_replaced(self):
        hide = redactor(USER="alice", HOME="/home/a b").text
        for text, expected in [
                ("on node7 (node7.ib.corp.example:80) as alice", "on HOST (HOST:80) as USER"),
                ("by eth0 (10.1.2.3), 10.1.2.4:5000.", "by eth0 (ADDRESS), ADDRESS:5000."),
                ("[fe80::a:1%eth0]:7 ::ffff:10.0.0.1", "[ADDRESS%eth0]:7 ADDRESS"),
                ("2001:db8:0:0:0:0:0:1 0c:42:a1:00:11:22 fd00::", "ADDRESS ADDRESS ADDRESS"),
                ("enx0c42a1001122 GPU-0a1b2c3d,", "NIC UUID,"),
                ("https://bob:pw@example.org/x failed", "URL failed"),
                ("'/data/t0ken/x.xml', ../t0ken/y, /home/a b/t0ken", "'PATH', ..PATH, PATH"),
                ("/srv/my project/build/muster /dev/shm/t0ken", "BUILD/muster PATH")]:
            self.assertEqual(hide(text), expected)

    def test_a_value_is_replaced_whole_in_part_or_cut_short(self):
        hide = redactor(MUSTER_JOB_TOKEN="123456", NCCL_COMM_ID="head-node:29500",
                        NCCL_NET="Abcdefgh12345678ijklmnop", DEPLOY="hunter2hunter2").text
        self.assertEqual(hide("123456 head-node 'Abcdefgh12345678i...' xhunter2hunter2"),
                         "$MUSTER_JOB_TOKEN $NCCL_COMM_ID '$NCCL_NET' x$DEPLOY")

    def test_what_a_refit_needs_is_kept(self):
        text = ("GPU 3 (0000:0d:00.0) at 12:30:59: one-shot/LL, 450.25 GB/s, N/A, 580.65.06, "
                "suite::case, mlx5_0:1, single-ring, /sys/class/net, /etc/nccl.conf")
        hide = redactor(NCCL_ALGO="single-ring", NCCL_IB_HCA="^=mlx5_0:1").text
        self.assertEqual(hide(text), text)

    def test_the_inventory_keeps_its_versions_and_loses_what_identifies_a_part(self):
        versions = {"bus": "0000:19:00.0", "vbios": "96.00.74.00.01", "firmware": "28.39.1002",
                    "bios": "1.6.7.2", "driver": "580.65.06"}
        part = {"serial": "1654123012345", "guid": "a088:c203:0001:0002", "host_id": "r7",
                "mac": "0c:42:a1:00:11:22", "address": "fe80::a288:c203:1:2", **versions}
        self.assertEqual(redactor().value(part), {
            "serial": "SERIAL", "guid": "GUID", "host_id": "HOST", "mac": "MAC",
            "address": "ADDRESS", **versions})

    def test_a_host_or_user_with_a_common_name_damages_no_file(self):
        hide = redactor("gpu", USER="muster", MODEL="NVIDIA H100").file
        run = {"muster": {"engine": "muster", "device": "gpu", "notes": ["on gpu"]},
               "hostname": "other", "env": ["NCCL_PROTO=^LL,LL128", "NCCL_X=abc"]}
        self.assertEqual(json.loads(hide("a.json", json.dumps(run))), {
            "muster": {"engine": "muster", "device": "gpu", "notes": ["on HOST"]},
            "hostname": "HOST", "env": ["NCCL_PROTO=^LL,LL128", "NCCL_X=$NCCL_X"]})
        self.assertEqual(hide("a.xml", '<gpu name="NVIDIA H100"/>'), '<gpu name="NVIDIA H100"/>')

    def test_equal_uuids_get_equal_numbers(self):
        hide = redactor().file
        self.assertEqual(hide("a.xml", f'<gpu gpu_uuid="{"ab" * 16}" cluster="{"cd" * 16}"/>'),
                         f'<gpu gpu_uuid="{1:032}" cluster="{2:032}"/>')
        self.assertEqual(hide("cut.json", '["GPU-cdcdcdcd-cdcd-cdcd-cdcd-CDCDCDCDCDCD'),
                         f'["GPU-{2:032}')


unittest.main()
