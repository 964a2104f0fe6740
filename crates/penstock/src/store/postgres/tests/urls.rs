use crate::store::postgres::url::Url;

#[test]
fn a_url_names_its_hosts() {
    let url =
        Url::parse(" postgresql://me:p%40ss@a,[::1]:6432/bus?pool_size=3&sslmode=require\r\n");
    let url = url.unwrap();
    let hosts: Vec<_> = url.hosts.iter().map(ToString::to_string).collect();
    assert_eq!((hosts, url.pool_size), (vec!["a:5432".into(), "[::1]:6432".into()], 3));
    assert_eq!(url.config.get_password().unwrap(), b"p@ss");
}

#[test]
fn a_url_may_come_from_a_file_with_a_byte_order_mark() {
    let url = Url::parse("\u{feff}postgres://me@db/bus\r\n").unwrap();
    assert_eq!(url.config.get_dbname(), Some("bus"));
}

#[test]
fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    for (url, cause) in [
        ("host=db password=secret", "must be like"),
        ("postgres://me:top@secret@db/bus", "%40"),
        ("postgres://me:top/secret@db/bus", "%2F"),
        ("postgres://db/bus?password=top@secret", "%40"),
        ("postgres://me:secret/bus", "port"),
        ("postgres://me:secret@/bus", "names no host"),
        ("postgres://me:secret@db?sslmode=on", "verify-full"),
        ("postgres://me:secret@db?sslmode=verify-ca", "sslrootcert"),
        ("postgres://me:secret@db?sslmode=require&sslrootcert=system", "verify-full"),
        ("postgres://me:secret@db?sslrootcert=missing.pem", "cannot read sslrootcert"),
        ("postgres://me:secret@db?sslrootcert=Cargo.toml", "BEGIN CERTIFICATE"),
        ("postgres://me:secret@db?sslcert=Cargo.toml", "sslkey"),
        ("postgres://me:secret@db?pool_size=0", "pool_size"),
        ("postgres://me:secret@db?colour=red", "colour"),
    ] {
        let error = Url::parse(url).err().expect(url).to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{url}: {error}");
    }
}
