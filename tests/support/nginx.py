"""Debian's nginx, running deploy/nginx.conf."""

import asyncio
import contextlib
import socket
import subprocess

from tests.support.outside import ROOT, TOOLS, missing

NGINX = TOOLS / "nginx/usr/sbin/nginx"
AROUND = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    include turnkeep.conf;
}
"""
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "
    "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
)


@contextlib.asynccontextmanager
async def nginx(folder, first, second, *, tls=True):
    """Gives its address. Only the file's addresses and paths are changed, and perhaps `ssl`."""
    if not NGINX.exists():
        missing(f"nginx is not in {TOOLS}; scripts/install-test-tools puts it there")
    folder.mkdir()
    await asyncio.to_thread(
        subprocess.run, CERTIFICATE.split(), cwd=folder, check=True, capture_output=True
    )
    (folder / "nginx.conf").write_text(AROUND)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    text = (ROOT / "deploy/nginx.conf").read_text()
    for shipped, ours in {
        "10.0.0.1:50051": first,
        "10.0.0.2:50051": second,
        "listen 443 ssl": f"listen {address} {'ssl' if tls else ''}",
        "/etc/turnkeep": str(folder),
    }.items():
        assert shipped in text
        text = text.replace(shipped, ours)
    (folder / "turnkeep.conf").write_text(text)
    process = await asyncio.create_subprocess_exec(NGINX, "-p", folder, "-c", folder / "nginx.conf")
    try:
        yield address
    finally:
        process.kill()
        await process.wait()
