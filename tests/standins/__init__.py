"""Local stand-ins for the E2B and Daytona v2 clouds.

They follow the vendors' request and reply shapes, which `sdk_check` holds against the official SDKs. What the proxies
do is modelled on the vendors' documentation and has not been compared with the live services.
"""
