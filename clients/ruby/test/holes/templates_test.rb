# frozen_string_literal: true

require_relative "app"

class PriceComponent
  def initialize(result:, product:)
    @result = result
    @product = product
  end

  def render_in(view) = view.link_to(@result.text, view.product_path(@product.id))
end

class SorryComponent
  def initialize(result:)
    @result = result
  end

  def render_in(view) = view.tag.em(@result.error)
end

class TemplatesTest < HoleTest
  COMPONENT = <<~ERB.chomp.freeze
    <%= sidefetch "#{URL}", renderable: PriceComponent, failure: SorryComponent, locals: { product: Product.new(7) } %>
  ERB

  test "a renderable is made of the locals and the result, inline and by poll" do
    html = visit(COMPONENT)
    stub_sidefetch URL, body: "<3"
    names = []
    polled = with_config(authorize: ->(_, fragment) { names << fragment.partial }) { poll_sidefetch(html) }

    assert_equal ['<a href="/products/7">&lt;3</a>'] * 2, [polled.first["html"], visit(COMPONENT)]
    assert_equal ["PriceComponent"], names
  end

  test "a renderable for a failure gets the arguments that it takes" do
    html = visit(COMPONENT)
    stub_sidefetch_failed URL

    assert_equal "<em>timeout</em>", poll_sidefetch(html).first["html"]
  end

  test "what cannot be rendered later is refused on the page" do
    { "renderable: SorryComponent.new(result: 1)" => /Give the class/, "renderable: String" => /render_in/,
      "renderable: Class.new(SorryComponent)" => /named class/, "partial: SorryComponent" => /partial's path/,
      "ttl: 1" => /either/, "partial: 't/answer', renderable: SorryComponent" => /either/ }.each do |arguments, message|
      error = assert_raises(ActionView::Template::Error) { visit("<%= sidefetch '#{URL}', #{arguments} %>") }

      assert_match message, error.message
    end
  end

  # Before Rails 7.1 the comment declares nothing, and each partial gets every local.
  test "a partial with strict locals gets those that it declares" do
    { "(result:)" => "result.error", "(city:)" => "city", "()" => "'sorry'", "(city: ')', **others)" => "city",
      "(result:, city:, extra: [1, { a: 2 }])" => "city" }.each do |signature, shown|
      partials(sorry: "<%# locals: #{signature} %><%= #{shown} %>", plain: "<%# locals: (city:) %><%= city %>!")
      page = %(<%= sidefetch "#{URL}", partial: "t/plain", failure: "t/sorry", locals: { city: "Bonn" } %>)
      stub_sidefetch_pending URL
      html = visit(page)
      stub_sidefetch_failed URL

      assert_equal [{ "result.error" => "timeout", "city" => "Bonn" }.fetch(shown, "sorry")] * 2,
                   [poll_sidefetch(html).first["html"], visit(page)]
      stub_sidefetch URL

      assert_equal "Bonn!", poll_sidefetch(html).first["html"]
    end
  end
end
