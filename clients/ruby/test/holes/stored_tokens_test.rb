# frozen_string_literal: true

require_relative "app"

# Version 0.1.0 made these, and cached pages may hold such tokens for years. Never make them anew.
class StoredTokensTest < HoleTest
  STORED = JSON.parse(File.read(File.join(__dir__, "tokens-0.1.0.json")))
  SHOWN = "de Tokyo /products/7?theme=dark :tea"

  setup do
    context = "<%= I18n.locale %> <%= Time.zone.name %> <%= product_path(product.id) %> <%= kind.inspect %>"
    partials(stored: "#{context} <%= result.text %>", sorry: "#{context} <%= result.error %>")
  end

  def after(seconds, &)
    with_config(token_secret: "the secret of the stored tokens") do
      Sidefetch::Clock.stub(:unix_ms, STORED["made_at"] + (seconds * 1000), &)
    end
  end

  def assert_whole(token)
    waiting = poll([token], reason: "fallback").pluck("token")

    assert_equal [URL, 300, { "accept" => "a/b" }], sidefetch_requests.last.values_at("url", "ttl", "headers")
    stub_sidefetch URL, body: "here"

    assert_equal ["#{SHOWN} here"] * 2, poll([token, *waiting]).pluck("html")
    stub_sidefetch_failed URL

    assert_equal "#{SHOWN} timeout", poll([token]).first["html"]
  end

  test "a public hole opens whole, years later" do
    after(3.years.to_i) { assert_whole STORED["public"] }
  end

  test "a user's hole opens whole, for that user only" do
    after(20) do
      assert_equal ["refused"], poll([STORED["signed_in"]]).pluck("state")
      get "/login?user=ann"

      assert_whole STORED["signed_in"]
      assert_in_delta STORED["made_at"], sidefetch_requests.last["asked_at"], 1000
    end
  end

  test "an anonymous visitor's hole opens whole, for that session only" do
    after(20) do
      assert_equal ["refused"], poll([STORED["anonymous"]]).pluck("state")
      reset!
      SecureRandom.stub(:hex, STORED["session_id"].dup) { visit("") }

      assert_whole STORED["anonymous"]
    end
  end

  test "a ticket resumes its wait" do
    ticket, channel = STORED["ticket"].values_at("ticket", "channel")

    after(2) { assert_equal channel, Sidefetch.get(URL, ticket:).as_json["channel"] }
    assert_empty sidefetch_requests
  end
end
