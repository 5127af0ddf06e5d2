"""What config.json does not say about RoPE, because each model's code in transformers decides it.

Each table is one fact, with the values of `model_type` that it holds for. `make test-ropes`
checks them against the installed transformers, and names the configs that disagree.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

_Fact = TypeVar("_Fact")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _by_name(groups: dict[_Fact, frozenset[str]]) -> dict[str, _Fact]:
    return {name: fact for fact, names in groups.items() for name in names}


# ---- Which channels turn ----

PAIRINGS = _by_name({
    "half": _names("""
        gemma gemma2 gemma3_text gpt_neox granite llama mistral mixtral olmo olmo2 olmo3 phi phi3
        qwen2 qwen2_5_omni_text qwen2_5_vl_text qwen2_moe qwen2_vl_text qwen3 qwen3_moe
        qwen3_omni_moe_text qwen3_vl_moe_text qwen3_vl_text smollm3 stablelm starcoder2
    """),
    "adjacent": _names("cohere"),
})  # fmt: skip

#: Unless they are scaled, these turn the whole head, whatever partial_rotary_factor says.
WHOLE_HEAD = _names("""
    afmoe apertus apertus1p5_text arcee aria_text beam bitnet blt_global_transformer
    blt_local_decoder blt_local_encoder blt_patcher chameleon cohere cohere2 cohere2_moe
    cohere_asr_v2_decoder cohere_asr_v2_encoder cohere_compass_text cosmos3_edge_text csm
    csm_depth_decoder_model cwm dbrx deepseek_ocr2_encoder deepseek_ocr2_text dia_decoder
    dia_encoder diffllama doge dory dots1 embedding_gemma2_text emu3_text_model ergo ernie4_5
    ernie4_5_moe ernie4_5_vl_moe_text esm esmc eurobert evolla exaone exaone4 exaone_moe falcon
    falcon_h1 flex_olmo flint gemma gemma2 gemma3_text gemma3n_text gemma4_text gemma4_unified_text
    gpt_oss gradium_phonon_tts granite granite4_vision_text granite_docling_text granite_swa
    granitemoe granitemoe_swa granitemoehybrid granitemoeshared gte helium higgs_audio_v2 hrm_text
    hunyuan_v1_dense hunyuan_v1_moe hunyuan_vl_text hy_v3 hyperclovax idefics jais2 jetmoe
    jina_embeddings_v3 kolibri1 kolibri1_1 kyutai_speech_to_text lara_mini lasr_encoder lfm2
    lfm2_moe lfm3 liquid_codec_decoder liquid_codec_encoder llama llama4_text mimi mimi_decoder
    mimi_encoder minicpm5_moe minimax ministral ministral3 mistral mixtral mllama_text_model
    modernbert modernbert-decoder molmo2_text molmo3_text moshi muse_glimmer_assistant
    muse_glimmer_text muse_spark_text neucodec nomic_bert olmo olmo2 olmo3 olmo_hybrid olmoe
    openai_privacy_filter paddleocr_vl_text pe_audio_encoder pe_audio_video_encoder
    pe_video_encoder phimoe pocket_tts pocket_tts_audio_tokenizer
    pocket_tts_audio_tokenizer_decoder pocket_tts_audio_tokenizer_encoder qwen2 qwen2_5_omni_dit
    qwen2_5_omni_talker qwen2_5_omni_text qwen2_5_vl_text qwen2_moe qwen2_vl_text qwen3 qwen3_moe
    qwen3_omni_moe_talker_code_predictor qwen3_omni_moe_talker_text qwen3_omni_moe_text
    qwen3_vl_moe_text qwen3_vl_text seed_oss smollm3 starcoder2 t5_gemma_module t5gemma2_decoder
    t5gemma2_text timesfm2_5 ultrabert unlimited_ocr_text vaultgemma voxtral_realtime_encoder
    voxtral_realtime_text xcodec2 zamba2
""")

#: These turn the share of the head that partial_rotary_factor gives.
PARTIAL_HEAD = _names("""
    bamba diffusion_gemma_text dots3_note_audio_encoder fuyu glm glm4 glm4_moe glm4v_moe_text
    glm4v_text glm_image_text glm_ocr_text glmasr_encoder gpt_neox gpt_neox_japanese laguna mellum
    mimo_v2_flash minimax_m2 minimax_m3_vl_text moonshine moonshine_streaming nemotron
    nemotron3_5_transcribe_asr_audio nemotron3_5_transcribe_word_timestamp
    nemotron3_diarization_audio neomme param2moe persimmon phi phi3 phi4_multimodal
    qwen3_5_moe_text qwen3_5_text qwen3_next qwen4_exp_text qwen4_moe_text qwen4_text
    recurrent_gemma sarvam_moe solar_open stablelm step3p5 zaya
""")

#: Latent attention, as in DeepSeek, turns a separate part of qk_rope_head_dim channels.
LATENT = _names("""
    axk1 axk2 bailing_hybrid deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 dots3_note_text
    glm4_moe_lite glm_moe_dsa hy_v4 hy_v4_vl_text longcat_flash minicpm3 mistral4 sarvam_mla youtu
""")

#: No `Rope` describes these: most are image towers, nanochat turns the other way,
#: mistral_large4 learns its frequencies, and glm5_next does not turn at all.
OTHER_FORM = _names("""
    clvp_encoder cohere_compass_vision dinov3_vit dots3_note_vision_encoder edgetam_video
    efficientloftr eomt_dinov3 ernie4_5_vl_moe_vision esmfold2 exaone4_5_vision gemma4_vision
    glm4v_moe_vision glm4v_vision glm5_next_text glm5_next_vision glm_ocr_vision inkling2_vision
    kimi_k25_vision lfm3_vl_vision llama4_vision_model llava_onevision1_5_vision
    minimax_m3_vl_vision mistral_large4_text mlcd mlcd_vision_model molmo3 muse_glimmer_vision
    muse_spark_vision musicflamingo nanochat ovis2_5_vision paddleocr_vl_vision pixtral
    qwen2_5_omni_vision_encoder qwen2_5_vl_vision qwen2_vl_vision qwen3_5_moe_vision qwen3_5_vision
    qwen3_omni_moe_vision_encoder qwen3_vl_moe_vision qwen3_vl_vision qwen4_exp_vision
    qwen4_moe_vision qwen4_vision sam2_video sam3_tracker_video sam3_vit_model sapiens2
    step3p5_vision video_llama_3_vision vjepa2
""")

KNOWN = WHOLE_HEAD | PARTIAL_HEAD | LATENT | OTHER_FORM

#: The `scheme` of the models whose mrope_section a `Rope` can follow.
SCHEMES = _by_name({
    "mrope": _names("""
        glm4v_moe_text glm4v_text glm_image_text glm_ocr_text paddleocr_vl_text qwen2_5_omni_talker
        qwen2_5_omni_text qwen2_5_vl_text qwen2_vl_text
    """),
    "mrope_interleaved": _names("""
        cohere_compass_text cosmos3_edge_text hy_v4_vl_text qwen3_5_moe_text qwen3_5_text
        qwen3_omni_moe_talker_code_predictor qwen3_omni_moe_talker_text qwen3_omni_moe_text
        qwen3_vl_moe_text qwen3_vl_text qwen4_exp_text qwen4_moe_text qwen4_text
    """),
})  # fmt: skip

# ---- Keys that only some models read ----

#: Other names for head_dim, and for max_position_embeddings.
HEAD_SIZE_KEYS = {
    "glm4_moe_lite": "qk_rope_head_dim",
    "jetmoe": "kv_channels",
    "zamba2": "attention_head_dim",
}
LENGTH_KEYS = {"bailing_hybrid": "model_max_length"}
READS_ROTARY_DIM = _names("minimax_m2")
#: These read rotary_emb_base and rotary_pct, in place of rope_theta and partial_rotary_factor.
NEOX = _names("gpt_neox gpt_neox_japanese")
#: The usual top-level keys, and the few models that ignore each.
IGNORED_BY = {
    "head_dim": _names("""
        deepseek_ocr2_text dots3_note_audio_encoder unlimited_ocr_text
    """),
    "partial_rotary_factor": NEOX | _names("bamba laguna mellum mimo_v2_flash step3p5 zaya"),
    "rope_parameters": _names("esm"),
    "rope_scaling": _names("cohere2_moe esm"),
    "rope_theta": NEOX,
}
#: These take "yarn" for an old name of "longrope", and were trained on 4096 tokens by default.
PHI3 = _names("phi3 phi4_multimodal")

# ---- Defaults, for keys that a config leaves out ----

#: The size of a head, where it is not hidden_size / num_attention_heads. For latent attention,
#: the size of the part that turns.
HEAD_SIZES = _by_name({
    32: _names("axk2 minicpm3"),
    64: _names("""
        axk1 bailing_hybrid deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 dots3_note_text
        glm4_moe_lite glm_moe_dsa gpt_oss hy_v4 hy_v4_vl_text liquid_codec_decoder
        liquid_codec_encoder longcat_flash mistral4 muse_spark_text neomme neucodec
        openai_privacy_filter qwen2_5_omni_dit sarvam_mla voxtral_realtime_encoder xcodec2 youtu
    """),
    80: _names("timesfm2_5"),
    128: _names("""
        afmoe beam cohere2_moe cohere_asr_v2_decoder cosmos3_edge_text cwm dia_decoder dia_encoder
        ernie4_5 flint glm glm4 helium higgs_audio_v2 hrm_text hy_v3 jetmoe kolibri1 kolibri1_1
        laguna lara_mini lfm3 llama4_text mellum minicpm5_moe minimax_m2 minimax_m3_vl_text
        ministral3 molmo2_text molmo3_text muse_glimmer_assistant muse_glimmer_text
        paddleocr_vl_text pe_audio_encoder pe_audio_video_encoder pe_video_encoder
        qwen2_5_omni_talker qwen3 qwen3_omni_moe_talker_code_predictor qwen3_vl_text seed_oss
        solar_open step3p5 zaya
    """),
    192: _names("mimo_v2_flash"),
    256: _names("""
        diffusion_gemma_text dory embedding_gemma2_text gemma gemma2 gemma3_text gemma3n_text
        gemma4_text gemma4_unified_text qwen3_5_moe_text qwen3_5_text qwen3_next qwen4_exp_text
        qwen4_moe_text qwen4_text t5_gemma_module t5gemma2_decoder t5gemma2_text vaultgemma
    """),
})  # fmt: skip

#: rope_theta, where it is not 10000.
THETAS = _by_name({
    1_000.0: _names("nomic_bert"),
    20_000.0: _names("""
        jina_embeddings_v3 pe_audio_encoder pe_audio_video_encoder pe_video_encoder
    """),
    25_000.0: _names("fuyu"),
    100_000.0: _names("helium"),
    150_000.0: _names("gpt_oss openai_privacy_filter"),
    160_000.0: _names("gte"),
    500_000.0: _names("""
        bitnet blt_global_transformer blt_local_decoder blt_local_encoder cohere csm
        csm_depth_decoder_model ernie4_5 ernie4_5_moe ernie4_5_vl_moe_text evolla exaone flex_olmo
        llama4_text mllama_text_model muse_glimmer_assistant paddleocr_vl_text param2moe
        qwen3_vl_moe_text qwen3_vl_text
    """),
    1_000_000.0: _names("""
        cwm emu3_text_model lfm2 lfm2_moe minimax mixtral phimoe qwen2_5_omni_talker
        qwen2_5_omni_text qwen2_5_vl_text qwen2_vl_text qwen3_omni_moe_text solar_open
    """),
    2_000_000.0: _names("smollm3"),
    5_000_000.0: _names("""
        minicpm5_moe minimax_m2 minimax_m3_vl_text molmo3_text
    """),
    6_000_000.0: _names("bailing_hybrid"),
    8_000_000.0: _names("sarvam_moe"),
    10_000_000.0: _names("longcat_flash"),
    11_158_840.0: _names("hy_v3"),
    12_000_000.0: _names("apertus apertus1p5_text"),
    100_000_000.0: _names("cosmos3_edge_text"),
})  # fmt: skip

#: partial_rotary_factor, where it is not 1.
PARTIAL_FACTORS = _by_name({
    0.25: _names("""
        gpt_neox qwen3_5_moe_text qwen3_5_text qwen3_next stablelm
    """),
    0.334: _names("mimo_v2_flash"),
    0.5: _names("""
        bamba dots3_note_audio_encoder fuyu glm glm4 glm4_moe glm4v_moe_text glmasr_encoder
        nemotron persimmon phi recurrent_gemma
    """),
    0.9: _names("moonshine"),
})  # fmt: skip

#: Their full-attention layers have heads of global_head_dim channels, or else of 512.
WIDE_GLOBAL_HEADS = _names("""
    diffusion_gemma_text embedding_gemma2_text gemma4_text gemma4_unified_text
""")

#: Keys whose default is too particular to list here, so that these configs must state them.
MUST_STATE = {
    "partial_rotary_factor": _names("neomme"),
    "rope_parameters": _names("""
        apertus apertus1p5_text cosmos3_edge_text cwm gpt_oss higgs_audio_v2 ministral3 mistral4
        moonshine_streaming muse_spark_text nemotron3_5_transcribe_asr_audio
        nemotron3_5_transcribe_word_timestamp openai_privacy_filter
    """),
    "mrope_section": _names("qwen2_5_vl_text qwen2_vl_text qwen3_vl_text"),
}

# ---- Models whose layers differ ----


class Layer(NamedTuple):
    """Where one type of layer finds its settings, in a config that does not list them by layer."""

    #: None if no key sets it.
    theta_key: str | None
    default_theta: float
    is_scaled: bool


_GEMMA3_FAMILY = _names("gemma3_text gemma3n_text t5gemma2_decoder t5gemma2_text")
GEMMA3_LAYERS = {
    "full_attention": Layer("rope_theta", 1e6, is_scaled=True),
    "sliding_attention": Layer("rope_local_base_freq", 1e4, is_scaled=False),
}
_MODERNBERT_FAMILY = _names("modernbert modernbert-decoder")
_MODERNBERT_LAYERS = {
    "full_attention": Layer("global_rope_theta", 1.6e5, is_scaled=True),
    "sliding_attention": Layer("local_rope_theta", 1e4, is_scaled=True),
}
_PLAIN_SLIDING_FAMILY = _names("""
    beam diffusion_gemma_text dory embedding_gemma2_text gemma4_text gemma4_unified_text lfm3
    mimo_v2_flash ultrabert
""")
_PLAIN_SLIDING_LAYERS = {
    "full_attention": None,
    "sliding_attention": Layer(None, 1e4, is_scaled=False),
}
#: None marks a layer that can be read only from a config that lists it.
LAYERS: dict[str, Mapping[str, Layer | None]] = {
    **dict.fromkeys(_GEMMA3_FAMILY, GEMMA3_LAYERS),
    **dict.fromkeys(_MODERNBERT_FAMILY, _MODERNBERT_LAYERS),
    **dict.fromkeys(_PLAIN_SLIDING_FAMILY, _PLAIN_SLIDING_LAYERS),
    "olmo3": {
        "full_attention": Layer("rope_theta", 5e5, is_scaled=True),
        "sliding_attention": Layer(None, 5e5, is_scaled=False),
    },
    "step3p5": {
        "full_attention": Layer("rope_theta", 1e4, is_scaled=True),
        "sliding_attention": Layer("rope_theta", 1e4, is_scaled=False),
    },
    "deepseek_v4": {"main": Layer("rope_theta", 1e4, is_scaled=False), "compress": None},
    "ergo": {"sliding_attention": Layer("rope_theta", 1e6, is_scaled=True)},
    "dots3_note_text": {
        "indexed_attention": Layer("rope_theta", 8e7, is_scaled=True),
        "sliding_attention": None,
    },
}

#: The other models whose layers differ. Their rope_parameters must be listed by layer.
LISTED_BY_LAYER = _names("""
    cohere_compass_text laguna liquid_codec_decoder liquid_codec_encoder mellum neomme zaya
""")

#: These overlook a scaling whose kind is spelled "type", which transformers 4 applied.
NEEDS_ROPE_TYPE = _GEMMA3_FAMILY | _MODERNBERT_FAMILY | _names("olmo3 step3p5")
