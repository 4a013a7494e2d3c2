"""What the apps and commands need beyond the public API. Each service is built from a `Workspace`.

They are not public: any release may change them.
"""
