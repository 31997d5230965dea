from graphward.deploy import flower_app

# Flower looks for an assignment of each name; importing them would fail its validation.
server = flower_app.server
client = flower_app.client
