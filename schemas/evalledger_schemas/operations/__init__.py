"""The one declaration of each operation: its path, permissions, request and response.

The HTTP route, the OpenAPI document, the in-process call and the SDK's method all follow from it.
"""
