"""allow.py BROKERS USER TYPE NAME OPERATION...: adds ACLs, and ends once the broker applies them."""

import sys

from confluent_kafka.admin import AclBinding, AclBindingFilter, AdminClient

brokers, user, kind, name, *operations = sys.argv[1:]
acls = [(kind, name, "LITERAL", f"User:{user}", "*", operation, "ALLOW") for operation in operations]
admin = AdminClient({"bootstrap.servers": brokers})

for created in admin.create_acls([AclBinding(*acl) for acl in acls]).values():
    created.result()
while not all(admin.describe_acls(AclBindingFilter(*acl)).result() for acl in acls):
    pass
