"""A made-up phone, and a loopback stand-in for adb's server that serves dumps to the real client."""

import contextlib
import shlex
import socketserver
import struct
import threading

from policy_engine.facts.dump import DumpHost

HAL = "android.hardware.neuralnetworks"


def getprop(**properties):
    return "".join(f"[{name.replace('__', '.')}]: [{value}]\n" for name, value in properties.items())


def manifest(body, kind="hidl"):
    return f'<manifest type="device"><hal format="{kind}"><name>{HAL}</name>{body}</hal></manifest>'


PHONE = {
    "getprop.txt": getprop(
        ro__build__version__sdk=33,
        ro__build__version__release=13,
        ro__product__manufacturer="Acme",
        ro__product__model="Téléphone 3",
        ro__soc__manufacturer="QTI",
        ro__soc__model="SM8450",
    ),
    "lshal.txt": f"DM,FC Y {HAL}@1.2::IDevice/qti-dsp 0/1 800\nDM,FC Y {HAL}@1.3::IDevice/qti-dsp 0/1 800\n",
    "service_list.txt": f"7\t{HAL}.IDevice/nnapi-sample_all: [{HAL}.IDevice]\n",
    "surfaceflinger.txt": "GLES: Qualcomm, Adreno (TM) 730, OpenGL ES 3.2 V@0615.07 (GIT@abc, I1, 2)\n",
    "vendor/etc/vintf/manifest/nn.xml": manifest("<fqname>@1.3::IDevice/qti-gpu</fqname>"),
    "sys/devices/system/cpu/present": "0-7\n",
}


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        serial = None
        while length := self.rfile.read(4):
            request = self.rfile.read(int(length, 16)).decode()
            if request.startswith("host:tport:serial:") and not self.server.unplugged:
                serial = request.removeprefix("host:tport:serial:")
                self.wfile.write(b"OKAY" + struct.pack("<Q", 1))
                continue
            if request.startswith("shell"):
                return self._shell(serial, request)
            listing = "".join(f"{name}\t{state}\n" for name, (state, _) in self.server.devices.items())
            answers = {"version": "0029", "devices": listing, "features": "shell_v2" * self.server.modern}
            answer = answers.get(request.rpartition(":")[2])
            status, text = ("FAIL", "device offline") if answer is None else ("OKAY", answer)
            return self.wfile.write(f"{status}{len(text):04x}{text}".encode())
        return None

    def _shell(self, serial, request):
        host, command = DumpHost(self.server.devices[serial][1]), request.partition(":")[2]
        program, *arguments = shlex.split(command)
        if program == "cat":
            output = host.read(*arguments)
        elif program == "ls":
            output = "".join(f"{name}\n" for name in host.listdir(*arguments)) or None
        else:
            output = host.run(command)
        data = (f"{program}: No such file or directory\n" if output is None else output).encode()
        if self.server.modern:
            frame = struct.pack("<BI", 2 if output is None else 1, len(data))
            self.wfile.write(b"OKAY" + frame + data + struct.pack("<BIB", 3, 1, output is None))
        else:
            self.wfile.write(b"OKAY" + data.replace(b"\n", b"\r\n"))


@contextlib.contextmanager
def adb_server(monkeypatch, devices, modern=True, unplugged=False):
    """`devices` maps serials to (state, dump folder). One that is not `modern` has no exit status."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.devices, server.modern, server.unplugged = devices, modern, unplugged
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("ADB_SERVER_SOCKET", f"tcp:127.0.0.1:{server.server_address[1]}")
        monkeypatch.delenv("ANDROID_SERIAL", raising=False)
        try:
            yield
        finally:
            server.shutdown()
