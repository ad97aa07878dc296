"""gcp-storage-emulator, as a script. In the bucket `tests` it is taught the one precondition that we rely on."""

import socketserver
import sys
from http import HTTPStatus

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import buckets, objects


def insert(request, response, storage):
    if request.query.get("ifGenerationMatch") == ["0"] and request.params["bucket_name"] == "tests":
        try:
            storage.get_file_obj("tests", request.data["meta"]["name"])
        except NotFound:
            pass
        else:
            response.status = HTTPStatus.PRECONDITION_FAILED
            return
    objects.insert(request, response, storage)


for _, handlers in server.HANDLERS:
    handlers.update({method: insert for method, handler in handlers.items() if handler is objects.insert})
socketserver.TCPServer.request_queue_size = 128
emulator = server.create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="tests")
buckets.create_bucket("careless", emulator._storage)
emulator.run()
