"""Writes small packages in each registry's own layout. Takes the folder, and how many more npm is to have."""

import base64
import hashlib
import io
import json
import random
import sys
import tarfile
import zipfile
from pathlib import Path

PACKAGES: dict[str, list[str]] = {"app-lib": ["leaf"], "leaf": [], "other": []}
MIRROR = "mirror.lab.test"


def put(address: str, content: str | bytes) -> None:
    path = Path(sys.argv[1], address)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def tarball(files: dict[str, str]) -> bytes:
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return output.getvalue()


def zipped(files: dict[str, str]) -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return output.getvalue()


def npm(name: str, needs: list[str], files: int = 0) -> None:
    manifest = {"name": name, "version": "1.0.0", "dependencies": {it: "^1.0.0" for it in needs}}
    sources = {f"package/{number}.js": f"// {random.randbytes(2000).hex()}" for number in range(files)}
    content = tarball({"package/package.json": json.dumps(manifest), "package/index.js": ""} | sources)
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode()
    for index in ["registry.npmjs.org", "registry.yarnpkg.com", f"{MIRROR}/npm"]:
        file = f"{index}/{name}/-/{name.split('/')[-1]}-1.0.0.tgz"
        dist = {"tarball": f"https://{file}", "integrity": integrity, "shasum": hashlib.sha1(content).hexdigest()}
        versions = {"1.0.0": manifest | {"dist": dist}}
        times = dict.fromkeys(["1.0.0", "modified"], "2020-01-01T00:00:00.000Z")
        put(file, content)
        put(f"{index}/{name}/index.json", json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions, "time": times}))


def pypi(name: str, needs: list[str]) -> None:
    module = name.replace("-", "_")
    info, wheel = f"{module}-1.0.0.dist-info", f"{module}-1.0.0-py3-none-any.whl"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0.0\n" + "".join(f"Requires-Dist: {it}>=1\n" for it in needs)
    tags = "Wheel-Version: 1.0\nGenerator: lab\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    content = zipped({f"{module}.py": "", f"{info}/METADATA": metadata, f"{info}/WHEEL": tags, f"{info}/RECORD": ""})
    digest, file = hashlib.sha256(content).hexdigest(), f"files.pythonhosted.org/packages/ab/cd/{wheel}"
    put(file, content)
    put(f"{file}.metadata", metadata)
    link = f'<a href="https://{file}#sha256={digest}" data-requires-python="&gt;=3" data-core-metadata="true">{wheel}</a>'
    put(f"pypi.org/simple/{name}/index.html", f"<!DOCTYPE html>{link}")
    # Many mirrors have relative links, and no files of metadata.
    put(f"{MIRROR}/pypi/files/{wheel}", content)
    put(f"{MIRROR}/pypi/simple/{name}/index.html", f'<!DOCTYPE html><a href="../../files/{wheel}">{wheel}</a>')


def crate(name: str, needs: list[str]) -> None:
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\n' + "".join(f'{it} = "1"\n' for it in needs)
    content = tarball({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": ""})
    needed = [{"name": it, "req": "^1", "features": [], "optional": False, "default_features": True, "kind": "normal"} for it in needs]
    entry = {"name": name, "vers": "1.0.0", "deps": needed, "cksum": hashlib.sha256(content).hexdigest(), "features": {}, "yanked": False}
    for index, files in [("index.crates.io", "static.crates.io/crates"), (f"{MIRROR}/cargo", f"{MIRROR}/cargo/files")]:
        put(f"{index}/config.json", json.dumps({"dl": f"https://{files}", "auth-required": MIRROR in index}))
        put(f"{index}/{name[:2]}/{name[2:4]}/{name}", json.dumps(entry) + "\n")
        put(f"{files}/{name}/1.0.0/download", content)


def go(name: str, needs: list[str]) -> None:
    module = f"example.com/Acme/{name}"
    manifest = f"module {module}\n\ngo 1.19\n" + "".join(f"require example.com/Acme/{it} v1.0.0\n" for it in needs)
    source = "package lib\n" + "".join(f'import _ "example.com/Acme/{it}"\n' for it in needs)
    folder = f"proxy.golang.org/example.com/!acme/{name}/@v"
    put(f"{folder}/list", "v1.0.0\n")
    put(f"{folder}/v1.0.0.info", json.dumps({"Version": "v1.0.0", "Time": "2020-01-01T00:00:00Z"}))
    put(f"{folder}/v1.0.0.mod", manifest)
    put(f"{folder}/v1.0.0.zip", zipped({f"{module}@v1.0.0/go.mod": manifest, f"{module}@v1.0.0/lib.go": source}))


def maven(name: str, needs: list[str]) -> None:
    """Each is a list of versions that imports the next, which Maven resolves with no plugin."""
    imported = "<version>${project.version}</version><type>pom</type><scope>import</scope>"
    imports = "".join(f"<dependency><groupId>${{project.groupId}}</groupId><artifactId>{it}</artifactId>{imported}</dependency>" for it in needs)
    pom = (
        f"<project><modelVersion>4.0.0</modelVersion><groupId>com.acme</groupId><artifactId>{name}</artifactId><version>1.0.0</version>"
        f"<packaging>pom</packaging><dependencyManagement><dependencies>{imports}</dependencies></dependencyManagement></project>"
    )
    for index in ["repo.maven.apache.org/maven2", f"{MIRROR}/maven"]:
        put(f"{index}/com/acme/{name}/1.0.0/{name}-1.0.0.pom", pom)
        put(f"{index}/com/acme/{name}/1.0.0/{name}-1.0.0.pom.sha1", hashlib.sha1(pom.encode()).hexdigest())


random.seed(0)
for publish in [npm, pypi, crate, go, maven]:
    for package in PACKAGES.items():
        publish(*package)
npm("@acme/scoped", [])
for place in range(int(sys.argv[2])):
    npm(f"many-{place}", [], files=12)
