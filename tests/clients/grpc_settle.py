"""Calls /x402/settle with Google's gRPC library, knowing only what reflection tells it."""

import json
import sys

import grpc
from google.protobuf import json_format
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

socket, api_key, request = sys.argv[1:]
channel = grpc.insecure_channel(f"unix:{socket}", options=[("grpc.default_authority", "localhost")])
pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
method = pool.FindServiceByName("x402").methods_by_name["settle"]
Request, Reply = GetMessageClass(method.input_type), GetMessageClass(method.output_type)

settle = channel.unary_unary("/x402/settle", Request.SerializeToString, Reply.FromString)
metadata = [("authorization", f"Bearer {api_key}")]
reply = settle(json_format.Parse(request, Request()), metadata=metadata, timeout=30)
print(json.dumps(json_format.MessageToDict(reply)))
