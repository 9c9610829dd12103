"""Lists projects with the client for Resource Manager v3 that gcloud ships, and that none of its commands uses."""

from apitools.base.py import list_pager
from googlecloudsdk.api_lib.util import apis

client = apis.GetClientInstance("cloudresourcemanager", "v3")
messages = client.MESSAGES_MODULE
search = messages.CloudresourcemanagerProjectsSearchRequest(query="state:ACTIVE")
found = list_pager.YieldFromList(client.projects, search, method="Search", field="projects", batch_size_attribute=None)
assert [project.projectId for project in found] == ["acme", "other"]
other = client.projects.Get(messages.CloudresourcemanagerProjectsGetRequest(name="projects/other"))
assert other.name == "projects/1001"
