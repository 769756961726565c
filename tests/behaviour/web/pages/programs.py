import asyncio


async def node(project, *arguments):
    """Runs a script to its end, and gives what it printed."""
    process = await asyncio.create_subprocess_exec(
        "node", *arguments, cwd=project, stdout=asyncio.subprocess.PIPE
    )
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, output
    return output.decode()


async def bundle(project, entry, output):
    await node(project, "bundle.js", project / "client", entry, output)
