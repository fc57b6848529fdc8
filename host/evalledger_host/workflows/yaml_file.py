from evalledger_host.yaml_file import EMPTY as EMPTY  # MOVED
from evalledger_host.yaml_file import MAX_VALUES as MAX_VALUES  # MOVED
from evalledger_host.yaml_file import YamlFile as YamlFile  # MOVED
