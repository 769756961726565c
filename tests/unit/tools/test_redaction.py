from turnkeep_server.base.redaction import Redactor, without_paths_and_hosts


def test_a_secret_is_hidden_however_it_is_spelled():
    redact = Redactor(["a/b\\c+d"])
    said = "a/b\\c+d a/b\\\\c+d a%2Fb%5Cc%2Bd"
    assert redact(said) == redact.text(said) == "[hidden] [hidden] [hidden]"
    assert redact.json({"key": "a/b\\c+d"}) == '{"key":"[hidden]"}'


def test_an_unknown_password_is_hidden_in_errors_but_not_in_content():
    redact, url = Redactor([]), "postgres://app:example@db/shop"
    assert redact(url) == "postgres://app:[hidden]@db/shop"
    assert redact.text(url) == url


def test_a_url_is_masked_whole_after_its_password_was_hidden():
    said = Redactor([])("cannot reach https://ci:letmein@intranet/repo today")
    assert without_paths_and_hosts(said) == "cannot reach [address] today"
