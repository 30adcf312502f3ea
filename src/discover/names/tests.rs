//! The expected results are model-labelled.

use super::Hint::{Business, Nothing, SomeName, Sure, Unsure};
use super::*;
use crate::discover::category::Category::*;

/// Each of `columns` is `table.column`, or a column of a table that says nothing.
fn assert_hints(expected: Hint, columns: &str) {
    for column in columns.split_whitespace() {
        let (table, name) = column.split_once('.').unwrap_or(("t", column));
        assert_eq!(hint(name, Subject::of(table)), expected, "{column}");
    }
}

#[test]
fn names_are_understood_in_many_styles_and_languages() {
    assert_hints(
        Sure(Email),
        "email E-Mail contactEmail EMAILADDRESS workemail courriel correo_electronico 电子邮箱 이메일",
    );
    assert_hints(
        Sure(Phone),
        "phone2 tel_no homephone Telefonnummer téléphone celular номер_телефона 手机号 전화번호",
    );
    assert_hints(Sure(FirstName), "first_name givenName vorname prénom voornaam");
    assert_hints(Sure(LastName), "LastName surname nom_de_famille apellidos cognome Фамилия");
    assert_hints(
        Sure(Street),
        "address_line_1 shippingAddress Straße lieferanschrift dirección endereço адрес 收货地址 주소",
    );
    assert_hints(
        Sure(BirthDate),
        "dob date_of_birth Geburtsdatum date_naissance fecha_de_nacimiento дата_рождения 생년월일",
    );
    assert_hints(
        Sure(Secret),
        "password_hash encrypted_password resetToken api_key mot_de_passe contraseña 密码 password_text",
    );
    assert_hints(
        Sure(Identifier),
        "passport_no tax_id national_id codice_fiscale СНИЛС 身份证号 email_sha256 mac_address",
    );
    assert_hints(Sure(Ip), "ip last_login_ip ip_address remote_addr");
    assert_hints(Sure(City), "address_city city_name place_of_birth");
    assert_hints(Sure(Username), "user_name login Benutzername");
}

#[test]
fn whose_name_it_is_depends_on_the_table_and_the_other_words() {
    assert_hints(
        Sure(FullName),
        "customers.name Kunden.Name product_owners.name products.contact_name nombre_cliente 고객.이름",
    );
    assert_hints(
        Business,
        "products.name user_roles.name users.company_name filename productos.nombre users.status_name",
    );
    assert_hints(SomeName, "widgets.name event_signups.name books.author");
    assert_hints(Unsure(FullName), "users.pet_name");
}

#[test]
fn facts_about_personal_data_are_not_personal() {
    assert_hints(
        Business,
        "email_status address_id phone_type tipo_telefono token_count card_brand address_country",
    );
    assert_hints(Business, "warehouses.city stores.latitude");
    assert_hints(
        Nothing,
        "headphones automobile ipod created_at products.description products.image products.gender",
    );
}

#[test]
fn ambiguous_names_are_unsure() {
    assert_hints(Unsure(FreeText), "tickets.body users.notes email_subject");
    assert_hints(Unsure(Street), "warehouses.address");
    assert_hints(Unsure(Picture), "employees.photo");
    assert_hints(Unsure(Pin), "pin");
}
