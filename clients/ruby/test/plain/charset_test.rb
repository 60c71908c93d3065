# frozen_string_literal: true

require "test_helper"
require "sidefetch"

class CharsetTest < Minitest::Test
  SCRIPT = "<script>#{'x = 1;' * 300}</script>".freeze

  def test_labels_mean_what_they_mean_on_the_web
    { "ISO-8859-1" => ["\x92\x80\x81", "’€\u0081"], "us-ascii" => ["\xE9", "é"], "latin5" => ["\x80\xF0", "€ğ"],
      "gb2312" => ["\xE9\x46\x80a\x81\x80\x80\x95\x32\x82\x36", "镕€a亐€𠀀"], "Shift_JIS" => ["\x87\x40~\\", "①~\\"],
      "euc-kr" => ["\x81\x41", "갂"], "euc-jp" => ["\xAD\xA1\x8F\xB0\xA1", "①丂"], "tis-620" => ["\x85\xA1", "…ก"],
      "big5" => ["\xA4\x40\x87\x40\xA3\xE1", "一䏰€"], "iso-2022-jp" => ["\e$B$\"\e(B", "あ"], "utf-16" => ["a\0", "a"],
      "windows-1258" => ["\xF0\xFD\xFE", "đư₫"], "koi8-u" => ["\xAE", "ў"], "x-mac-roman" => ["\xDB", "€"],
      "locale" => %w[é é], "utf-7" => %w[é é] }.each do |label, (bytes, text)|
      assert_equal text, decode(bytes, "text/plain; charset=#{label}"), label
    end
  end

  def test_any_bytes_under_any_label_give_valid_text
    random = Random.new(1)
    Sidefetch::Charset::LABELS.each_key do |label|
      text = decode(random.bytes(2000), "text/html; charset=#{label}")

      assert_equal [Encoding::UTF_8, true], [text.encoding, text.valid_encoding?], label
    end
  end

  def test_a_declaration_is_found_wherever_a_browser_finds_it
    ["<head>#{SCRIPT}<meta charset=latin1>", "<!doctype html><body><p><META CHARSET = ' Latin1 '/>",
     "<meta content='text/html; charset=latin1' http-equiv=Content-Type>", "<?xml version='1.0' encoding='latin1'?>",
     "<!-- <meta charset=koi8-r> --><meta charset=nonesuch><meta title='>' charset=latin1>",
     "<script>'<meta charset=koi8-r>'</script><meta charset=x-user-defined>"].each do |head|
      ["text/html", "text/html; charset=nonesuch", nil].each do |type|
        assert_equal "’", decode("#{head}\x92", type)[-1], head[-60..] || head
      end
    end
  end

  def test_nothing_is_taken_for_a_declaration_that_is_none
    [["<meta name=description content='charset=latin1'>"], ["<meta charset=utf-16>"], ["<!-- <meta charset=latin1>"],
     ["<body>#{'<p>text' * 200}<meta charset=latin1>"], ["<a title='<meta charset=latin1>'>"],
     ["<meta charset=latin1>", "text/plain"], ["<meta charset=latin1>", "text/html;charset=utf-8"]].each do |head, type|
      assert_equal "é", decode("#{head}é", type || "text/html")[-1], head[0, 60]
    end
  end

  def test_a_content_type_is_read_as_the_fetch_standard_says
    ["text/plain; charset=utf-8, text/plain; charset=latin1", "text/plain;charset=latin1, text/plain",
     "text/plain;charset=latin1, */*, nonsense, ", "text/plain;charset=latin1;charset=utf-8",
     'text/plain; a="b,c;charset=utf-8"; CHARSET="lat\\in1"', "text/plain;charset=;charset=latin1"].each do |type|
      assert_equal "Ã©", decode("é", type), type
    end
    ["text/plain; x-charset=latin1", 'text/plain; name="charset=latin1"', 'text/plain; name=";charset=latin1"',
     "text/html;charset=latin1, text/plain", "charset=latin1", "text/plain;charset=\uFFFD", "\xFF", ""].each do |type|
      assert_equal "é", decode("é", type), type.inspect
    end
  end

  def test_a_repeated_content_type_leaves_the_charset_to_the_page
    assert_equal "’", decode("<meta charset=latin1>\x92", "text/html, text/html")[-1]
    assert_equal "é", decode("<meta charset=latin1>é", "text/html, text/plain")[-1]
  end

  private

  def decode(bytes, type) = Sidefetch::Charset.decode(bytes.b, type)
end
