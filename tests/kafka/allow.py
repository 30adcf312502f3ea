"""allow.py BROKERS USER TYPE NAME OPERATION...: adds ACLs, and ends once the broker applies them.

A NAME that ends in `*` is a prefix.
"""

import sys

from confluent_kafka.admin import AclBinding, AclBindingFilter, AdminClient

brokers, user, kind, name, *operations = sys.argv[1:]
pattern = "PREFIXED" if name.endswith("*") else "LITERAL"
acls = [
    (kind, name.removesuffix("*"), pattern, f"User:{user}", "*", operation, "ALLOW")
    for operation in operations
]
admin = AdminClient({"bootstrap.servers": brokers})

for created in admin.create_acls([AclBinding(*acl) for acl in acls]).values():
    created.result()
while not all(admin.describe_acls(AclBindingFilter(*acl)).result() for acl in acls):
    pass
