"""All that topoplug knows of particular providers: their errors, their replies and their settings.

LangChain's error classes, finish reasons and model profiles come first. The rest covers the clients that lack them. No
provider's package is imported here.
"""
